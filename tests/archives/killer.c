/* Preloaded: kill_at(n) kills this process in its nth call from then on that changes a file.
 * A write is cut off where a kill can cut it: at the end of its first page. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int rename(const char* from, const char* to);

static long calls_left;

/* Returns how many calls were left. */
long kill_at(long call) { return __atomic_exchange_n(&calls_left, call, __ATOMIC_SEQ_CST); }

static int is_fatal(void) { return __atomic_sub_fetch(&calls_left, 1, __ATOMIC_SEQ_CST) == 0; }

ssize_t pwrite64(int fd, const void* bytes, size_t size, off64_t offset) {
  /* A commit's writes are aligned. Of the many before it, a few are enough. */
  if (offset % 64 || !is_fatal()) return NEXT(pwrite64)(fd, bytes, size, offset);
  const size_t in_page = 4096 - offset % 4096;
  if (size > in_page) NEXT(pwrite64)(fd, bytes, in_page, offset);
  return raise(SIGKILL);
}

ssize_t write(int fd, const void* bytes, size_t size) {
  if (!is_fatal()) return NEXT(write)(fd, bytes, size);
  NEXT(write)(fd, bytes, size / 2);
  return raise(SIGKILL);
}

int ftruncate64(int fd, off64_t size) {
  return is_fatal() ? raise(SIGKILL) : NEXT(ftruncate64)(fd, size);
}

int rename(const char* from, const char* to) {
  return is_fatal() ? raise(SIGKILL) : NEXT(rename)(from, to);
}
