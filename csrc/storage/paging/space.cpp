#include "storage/paging/space.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "storage/paging/pages.hpp"

namespace hetstage::paging {
namespace {

/// Where the spaces are, for those who can take no lock. A slot counts while its size is not 0.
struct Slot {
  std::atomic<std::byte*> data;
  std::atomic<std::size_t> size_bytes;
};
Slot slots[4096];

}  // namespace

Space::Space(std::size_t size_bytes) : size_bytes_(size_bytes) {
  void* data = ::mmap(nullptr, size_bytes, PROT_NONE, anonymous, -1, 0);
  if (data == MAP_FAILED) {
    fail(ENOMEM, "there are no addresses for ", size_bytes, " bytes. Map less, or see ulimit -v.");
  }
  data_ = static_cast<std::byte*>(data);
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

void Space::keep_apart(std::byte* pages, std::size_t size_bytes) {
  for (const int advice : {MADV_DONTFORK, MADV_DONTDUMP, MADV_NOHUGEPAGE}) {
    ::madvise(pages, size_bytes, advice);
  }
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
  for (unsigned n = 0; n < threads; ++n) quiet_thread(work).detach();
}

}  // namespace hetstage::paging
