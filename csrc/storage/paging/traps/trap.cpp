#include "storage/paging/traps/trap.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace hetstage::paging {

void TrappedPages::exclude_from_fork_and_dump(std::byte* pages, std::size_t size_bytes) {
  for (const int advice : {MADV_DONTFORK, MADV_DONTDUMP, MADV_NOHUGEPAGE}) {
    ::madvise(pages, size_bytes, advice);
  }
}

int Trap::watch(int fd, int operation) const {
  epoll_event input{.events = EPOLLIN | EPOLLONESHOT};
  return ::epoll_ctl(poller_.get(), operation, fd, &input);
}

void Trap::listen(int fd, std::function<void()> on_input) {
  poller_ = Descriptor(checked(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
  checked(watch(fd, EPOLL_CTL_ADD), "epoll_ctl");
  const auto work = [poller = poller_.get(), on_input] {
    ::pthread_setname_np(::pthread_self(), "ummap faults");
    for (epoll_event event; ::epoll_wait(poller, &event, 1, -1) >= 0 || errno == EINTR;) on_input();
  };
  const auto threads = std::clamp(std::thread::hardware_concurrency(), 4u, 8u);
  for (unsigned n = 0; n < threads; ++n) signal_free_thread(work).detach();
}

}  // namespace hetstage::paging
