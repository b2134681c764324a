// Preloaded by `make test-jitter`. It delays sends and event loops at random, and shuffles events,
// so that a test which assumes an order between processes fails within a few runs.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

static void sometimes_sleep(unsigned percent, unsigned longest_us) {
  if (arc4random_uniform(100) >= percent) return;
  const int error = errno;
  usleep(arc4random_uniform(arc4random_uniform(40) ? longest_us : 80000));
  errno = error;
}

int epoll_wait(int epoll, struct epoll_event* events, int room, int timeout_ms) {
  const int count = epoll_pwait(epoll, events, room, timeout_ms, NULL);
  if (count > 0) sometimes_sleep(12, 3000);
  for (int last = count - 1; last > 0; --last) {
    const int other = arc4random_uniform(last + 1);
    const struct epoll_event event = events[last];
    events[last] = events[other];
    events[other] = event;
  }
  return count;
}

ssize_t sendmsg(int socket, const struct msghdr* message, int flags) {
  static __typeof__(sendmsg)* next;
  if (!next) next = dlsym(RTLD_NEXT, "sendmsg");
  int domain = 0;
  getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
  // Between servers, long enough for a client to make several round trips.
  sometimes_sleep(6, domain == AF_UNIX ? 3000 : 30000);
  return next(socket, message, flags);
}
