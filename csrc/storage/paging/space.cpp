#include "storage/paging/space.hpp"

#include <sys/epoll.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

namespace hetstage::paging {
namespace {

/// Where the spaces are, for those who can take no lock. A slot counts while its size is not 0.
struct Slot {
  std::atomic<std::byte*> data;
  std::atomic<std::size_t> size_bytes;
};
Slot slots[4096];

constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

}  // namespace

Space::Space(std::size_t size_bytes, int fd) : size_bytes_(size_bytes) {
  void* data = ::mmap(nullptr, size_bytes, PROT_NONE, fd < 0 ? anonymous : MAP_SHARED, fd, 0);
  if (data == MAP_FAILED) {
    fail(ENOMEM, "there are no addresses for ", size_bytes, " bytes. Map less, or see ulimit -v.");
  }
  data_ = static_cast<std::byte*>(data);
  ::munlock(data, size_bytes);  // Under mlockall, every page would be made present.
  for (const int advice : {MADV_DONTFORK, MADV_DONTDUMP, MADV_NOHUGEPAGE}) {
    ::madvise(data, size_bytes, advice);
  }
  for (; slot_ < std::size(slots); ++slot_) {
    if (std::byte* none = nullptr; slots[slot_].data.compare_exchange_strong(none, data_)) {
      slots[slot_].size_bytes = size_bytes;
      return;
    }
  }
  ::munmap(data, size_bytes);
  fail(EMFILE, "a process can have ", std::size(slots), " maps. Close some.");
}

Space::~Space() {
  slots[slot_].size_bytes = 0;
  slots[slot_].data = nullptr;
  ::munmap(data_, size_bytes_);
}

bool Space::any_has(const void* address) {
  return std::ranges::any_of(slots, [&](const Slot& slot) {
    const std::byte* data = slot.data;
    return data && address >= data && address < data + slot.size_bytes;
  });
}

void Space::seal_all() {
  for (Slot& slot : slots) {
    if (const auto size_bytes = slot.size_bytes.exchange(0)) {
      ::mmap(slot.data, size_bytes, PROT_NONE, anonymous | MAP_FIXED, -1, 0);
    }
    slot.data = nullptr;
  }
}

void Trap::serve(int fd, std::function<bool()> serve_one) {
  // Edge-triggered, so that a fault wakes one thread: the last to have slept, whose cache is warm.
  poller_ = Descriptor(checked(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
  epoll_event input{.events = EPOLLIN | EPOLLET};
  checked(::epoll_ctl(poller_.get(), EPOLL_CTL_ADD, fd, &input), "epoll_ctl");
  const auto work = [poller = poller_.get(), serve_one] {
    ::pthread_setname_np(::pthread_self(), "ummap faults");
    for (epoll_event event; ::epoll_wait(poller, &event, 1, -1) >= 0 || errno == EINTR;) {
      while (serve_one()) {
      }
    }
  };
  const auto threads = std::clamp(std::thread::hardware_concurrency(), 4u, 8u);
  for (unsigned n = 0; n < threads; ++n) quiet_thread(work).detach();
}

}  // namespace hetstage::paging
