/* Preloaded: kills the rank KILL_RANK in its call number KILL_CALL, among those that change a
 * file or make it durable. A write is cut off halfway. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEXT(name) ((int (*)())dlsym(RTLD_NEXT, #name))

static int is_fatal(void) {
  static int calls;
  return !strcmp(getenv("OMPI_COMM_WORLD_RANK"), getenv("KILL_RANK")) &&
         ++calls == atoi(getenv("KILL_CALL"));
}

ssize_t pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  if (!is_fatal()) return NEXT(pwrite)(fd, bytes, size, offset);
  NEXT(pwrite)(fd, bytes, size / 2, offset);
  return raise(SIGKILL);
}

int fdatasync(int fd) { return is_fatal() ? raise(SIGKILL) : NEXT(fdatasync)(fd); }

int fsync(int fd) { return is_fatal() ? raise(SIGKILL) : NEXT(fsync)(fd); }

int rename(const char* from, const char* to) {
  return is_fatal() ? raise(SIGKILL) : NEXT(rename)(from, to);
}
