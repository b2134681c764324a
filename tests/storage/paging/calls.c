/* Uses ummap.h as a C program would. Usage: calls CASE [ARGUMENT...], in a scratch folder. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ummap.h>
#include <unistd.h>

#define CHECK(condition)                                                            \
  if (!(condition)) {                                                               \
    fprintf(stderr, "line %d: %s; %s\n", __LINE__, #condition, ummap_last_error()); \
    _exit(1);                                                                       \
  }
#define RW (PROT_READ | PROT_WRITE)

static size_t page;

static int create(const char* name) { return open(name, O_CREAT | O_RDWR, 0600); }

static int byte_at(int fd, off_t offset) {
  unsigned char byte;
  return pread(fd, &byte, 1, offset) == 1 ? byte : -1;
}

static int64_t figure(void* map, const char* name) {
  int64_t value;
  CHECK(ummap_stat(map, name, &value) == 0);
  return value;
}

static char* last_map;
static void store_at_exit(void) { last_map[0] = 'x'; }

static void four_calls(void) {
  const size_t size = 10 * page + 100;
  const int first = create("first"), second = create("second"), passed = dup(first);
  char *map, *moved;
  atexit(store_at_exit);
  CHECK(ummap(size, 2 * page, RW, passed, 7, -1, 0, UMMAP_PTYPE_FIFO, (void**)&map) == 0);
  close(passed);
  memset(map, 21, size);
  CHECK(byte_at(first, 7) == 0);
  CHECK(umsync(map + 5, 1) == 0 && figure(map, "resident_bytes") == 0);
  CHECK(byte_at(first, 6) == 0 && byte_at(first, 6 + size) == 21 && byte_at(first, 7 + size) < 0);

  map[0] = 1;
  CHECK(umremap(map, size, second, 0, 1, (void**)&moved) == 0 && moved == map);
  map[4 * page] = 2;
  CHECK(umsync(map, 1) == 0 && map[0] == 1 && map[size - 1] == 21);
  CHECK(byte_at(first, 7) == 1 && byte_at(first, 7 + 4 * page) == 21);
  CHECK(byte_at(second, 0) == 0 && byte_at(second, 4 * page) == 2);
  CHECK(byte_at(second, 4 * page + 1) == 21);

  map[1] = 3;
  CHECK(umremap(map, 2 * size, second, 0, 0, (void**)&moved) == 0);
  CHECK(moved[0] == 1 && moved[1] == 3 && moved[2 * page] == 21 && moved[4 * page] == 2);
  CHECK(moved[size - 1] == 21 && moved[size] == 0 && moved[2 * size - 1] == 0);
  moved[2] = 4;
  CHECK(umremap(moved, 3, second, 0, 0, (void**)&map) == 0 && map[2] == 4);
  map[2] = 5;
  CHECK(umunmap(map, 0) == 0 && byte_at(second, 2) == 4);
  CHECK(umunmap(map, 0) == EINVAL && strstr(ummap_last_error(), "no map"));

  /* A map that grows in its own file shows what that has. */
  CHECK(ummap(10, 0, RW, first, 7, -1, 1, 0, (void**)&map) == 0);
  map[9] = 6;
  CHECK(umremap(map, size, first, 7, 0, (void**)&map) == 0);
  CHECK(map[0] == 1 && map[9] == 6 && map[10] == 21 && map[size - 1] == 21);
  CHECK(umunmap(map, 1) == 0);

  CHECK(ummap(1, 0, RW, create("at-exit"), 0, -1, 0, 0, (void**)&last_map) == 0);
}

static void refusals(void) {
  const int fd = create("file");
  const ummap_storage future = {.version = UMMAP_ABI + 1};
  void* map = &map;
  CHECK(write(fd, "abc", 3) == 3);
  CHECK(ummap(4, 0, RW, fd, 0, -1, 1, 0, &map) == EINVAL && map == NULL);
  CHECK(strstr(ummap_last_error(), "file' has 3 bytes, but the map ends at byte 4"));
  CHECK(ummap(3, 0, RW, open("file", O_RDONLY), 0, -1, 1, 0, &map) == EACCES);
  CHECK(ummap(3, 0, RW, open("file", O_WRONLY), 0, -1, 0, 0, &map) == EACCES);
  CHECK(ummap(3, 0, RW, open("file", O_RDWR | O_APPEND), 0, -1, 1, 0, &map) == EACCES);
  CHECK(ummap(3, 0, RW, -1, 0, -1, 1, 0, &map) == EBADF);
  CHECK(ummap(0, 0, RW, fd, 0, -1, 1, 0, &map) == EINVAL);
  CHECK(ummap(-1, 0, RW, fd, 0, -1, 0, 0, &map) == EINVAL);
  CHECK(ummap(3, 0, RW, fd, -1, -1, 1, 0, &map) == EINVAL);
  CHECK(ummap(3, 0, RW, fd, INT64_MAX, -1, 0, 0, &map) == EINVAL);
  CHECK(ummap(3, 0, RW | PROT_EXEC, fd, 0, -1, 1, 0, &map) == EINVAL);
  CHECK(ummap(3, 0, RW, fd, 0, -1, 1, 4, &map) == EINVAL);
  CHECK(ummap(3, 0, RW, fd, 0, -1, 1, 0, NULL) == EINVAL);
  CHECK(ummap_open(3, &future, NULL, &map) == EINVAL && ummap_open(3, NULL, NULL, &map) == EINVAL);
  CHECK(umsync(NULL, 0) == EINVAL);
  CHECK(ummap(3, 0, RW, fd, 0, -1, 1, 0, &map) == 0);
  CHECK(umremap(map, 0, -1, 0, 1, &map) == EBADF && memcmp(map, "abc", 3) == 0);
  CHECK(ummap_pin(map, 4, RW) == EINVAL && ummap_unpin(map, 3, RW) == EINVAL);
  CHECK(umunmap(map, 1) == 0 && byte_at(fd, 2) == 'c' && byte_at(fd, 3) < 0);
}

static void store_to_read_only(void) {
  const int fd = create("file");
  volatile char* map;
  CHECK(write(fd, "a", 1) == 1 && setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
  CHECK(ummap(1, 0, PROT_READ, fd, 0, -1, 1, 0, (void**)&map) == 0 && map[0] == 'a');
  unlink("file");
  map[0] = 'b';
}

/* The status of a child that stores a byte in its parent's map, and one in a map of its own. */
static int store_in_child(char* map, int own_file) {
  int status;
  const pid_t child = fork();
  if (child == 0) {
    char* own;
    CHECK(map[0] == 1 && freopen("errors", "w", stderr));
    CHECK(ummap(1, 0, RW, own_file, 0, -1, 0, 0, (void**)&own) == 0);
    map[1] = own[0] = 2;
    _exit(0);
  }
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}

static void forks(void) {
  const int fd = create("file"), own_file = create("own");
  const ummap_storage apart = {UMMAP_ABI, UMMAP_CREATE | UMMAP_PRIVATE, create("apart")};
  char* map;
  CHECK(ummap(2, 0, RW, fd, 7, -1, 0, 0, (void**)&map) == 0);
  map[0] = 1;
  CHECK(store_in_child(map, own_file) == 0 && map[1] == 2 && byte_at(own_file, 0) == 2);
  CHECK(umunmap(map, 1) == 0 && byte_at(fd, 7) == 1 && byte_at(fd, 8) == 2);

  CHECK(ummap_open(2, &apart, NULL, (void**)&map) == 0);
  map[0] = 1;
  CHECK(WTERMSIG(store_in_child(map, create("second"))) == SIGIO && map[1] == 0);
  map[1] = 3;
  CHECK(ummap_finish() == 0 && byte_at(apart.fd, 1) == 3);
}

static void leave_a_step_open(const char* address) {
  const int64_t shape[] = {3};
  const ummap_storage step = {UMMAP_ABI,       .ndim = 1,     .address = address,
                              .variable = "u", .dtype = "u1", .shape = shape};
  char* map;
  CHECK(ummap_open(3, &step, NULL, (void**)&map) == 0);
  map[1] = 7;
}

static void use_once(void) {
  char* map;
  const int fd = memfd_create("file", 0);
  CHECK(ummap(1, 0, RW, fd, 0, -1, 0, 0, (void**)&map) == 0);
  map[0] = 1;
  printf("%s\n", figure(map, "mechanism") == UMMAP_MPROTECT ? "mprotect" : "userfaultfd");
  CHECK(umunmap(map, 1) == 0 && byte_at(fd, 0) == 1);
}

static void unprivileged(void) {
  CHECK(geteuid() != 0 || setuid(65534) == 0);
  use_once();
}

/* As a container's default profile has it. */
static void without_userfaultfd(void) {
  struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  void* map;
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}) == 0);
  use_once();
  setenv("UMMAP_MECHANISM", "userfaultfd", 1);
  CHECK(ummap(1, 0, RW, create("file"), 0, -1, 0, 0, &map) == ENOTSUP);
}

/* Threads and a signal handler count in the same segments, while these are synced, pinned, remapped
 * and evicted. The first thread's counters lie across the borders of segments. */
enum { THREADS = 6, SEGMENTS = 48 };
static char* shared;
static int turns, running = THREADS;
static uint32_t expected[THREADS + 1][SEGMENTS];

static void count(int who, int segment) {
  char* counter = shared + (segment + 1) * 2 * page - 2 - 8 * who;
  uint32_t value;
  memcpy(&value, counter, sizeof value);
  CHECK(value == expected[who][segment]);
  value = expected[who][segment] += 0x01010101;
  memcpy(counter, &value, sizeof value);
}

static void* count_at_random(void* who) {
  unsigned seed = (intptr_t)who;
  for (int turn = 0; turn < turns; ++turn) count((intptr_t)who, rand_r(&seed) % SEGMENTS);
  __atomic_sub_fetch(&running, 1, __ATOMIC_SEQ_CST);
  return NULL;
}

/* Each from the end of the last, or a slow machine would run nothing but the handler. */
static void signal_soon(void) { setitimer(ITIMER_REAL, &(struct itimerval){{0}, {0, 2000}}, NULL); }

static void count_on_signal(int signal) {
  static unsigned next;
  count(THREADS, (next += signal + 3) % SEGMENTS);
  signal_soon();
}

static void races(int policy) {
  const size_t size = (SEGMENTS + 1) * 2 * page;
  const int files[] = {memfd_create("even", 0), memfd_create("odd", 0)};
  ummap_storage file = {.version = UMMAP_ABI, .fd = files[0]};
  const ummap_options options = {UMMAP_ABI, policy, 2 * page, (policy % 2 ? 8 : 32) * page,
                                 0,         1,      3};
  pthread_t threads[THREADS];
  void* same;
  CHECK(ummap_open(size, &file, &options, (void**)&shared) == 0);
  signal(SIGALRM, count_on_signal);
  signal_soon();
  for (intptr_t who = 0; who < THREADS; ++who) {
    CHECK(pthread_create(&threads[who], NULL, count_at_random, (void*)who) == 0);
  }
  for (int round = 0; __atomic_load_n(&running, __ATOMIC_SEQ_CST) > 0; ++round) {
    char* part = shared + round % SEGMENTS * 2 * page;
    CHECK(ummap_pin(part, 1, round % 3 ? RW : PROT_READ) == 0);
    CHECK(umsync(shared, round % 5 == 0) == 0);
    CHECK(ummap_unpin(part, 1, round % 3 ? RW : PROT_READ) == 0);
    file.fd = files[round % 2];
    CHECK(ummap_retarget(shared, 0, &file, round / 2 % 2, round % 7 == 0, &same) == 0);
    usleep(1000);
  }
  for (int who = 0; who < THREADS; ++who) pthread_join(threads[who], NULL);
  signal(SIGALRM, SIG_IGN);
  CHECK(figure(shared, "evictions") > turns);
  CHECK(ummap_retarget(shared, 0, &file, UMMAP_CARRY_ALL, 0, &same) == 0 &&
        umunmap(shared, 1) == 0);
  shared = mmap(NULL, size, RW, MAP_PRIVATE, file.fd, 0);
  for (int n = 0; n < (THREADS + 1) * SEGMENTS; ++n) count(n / SEGMENTS, n % SEGMENTS);
}

int main(int argc, char** argv) {
  const char* name = argc > 1 ? argv[1] : "";
  page = sysconf(_SC_PAGESIZE);
  if (!strcmp(name, "four_calls")) {
    four_calls();
  } else if (!strcmp(name, "refusals")) {
    refusals();
  } else if (!strcmp(name, "store_to_read_only")) {
    store_to_read_only();
  } else if (!strcmp(name, "forks")) {
    forks();
  } else if (!strcmp(name, "leave_a_step_open")) {
    leave_a_step_open(argv[2]);
  } else if (!strcmp(name, "unprivileged")) {
    unprivileged();
  } else if (!strcmp(name, "without_userfaultfd")) {
    without_userfaultfd();
  } else {
    CHECK(!strcmp(name, "races") && argc == 4);
    turns = atoi(argv[3]);
    races(atoi(argv[2]));
  }
  return 0;
}
