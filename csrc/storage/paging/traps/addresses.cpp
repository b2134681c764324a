#include "storage/paging/traps/addresses.hpp"

#include <algorithm>
#include <atomic>

#include "storage/paging/pages.hpp"

namespace hetstage::paging {
namespace {

/// The address ranges of all maps, readable without a lock, as in a signal handler. A slot is in
/// use while its size is not 0.
struct Slot {
  std::atomic<std::byte*> data;
  std::atomic<std::size_t> size_bytes;
};
Slot slots[4096];

std::byte* without_access(std::byte* at, std::size_t size_bytes) {
  void* data = ::mmap(at, size_bytes, PROT_NONE, anonymous | (at ? MAP_FIXED : 0), -1, 0);
  return data == MAP_FAILED ? nullptr : static_cast<std::byte*>(data);
}

[[noreturn]] void fail_for_addresses(std::size_t size_bytes) {
  fail(ENOMEM, "there are no addresses for ", size_bytes, " bytes. Map less, or see ulimit -v.");
}

}  // namespace

Addresses::Addresses(std::size_t size_bytes, std::byte* at)
    : size_bytes_(round_up(size_bytes, page_bytes())) {
  if (!(data_ = without_access(at, size_bytes_))) fail_for_addresses(size_bytes_);
  for (; slot_ < std::size(slots); ++slot_) {
    if (std::byte* none = nullptr; slots[slot_].data.compare_exchange_strong(none, data_)) {
      slots[slot_].size_bytes = size_bytes_;
      return;
    }
  }
  ::munmap(data_, size_bytes_);
  fail(EMFILE, "a process can have ", std::size(slots), " maps. Close some.");
}

Addresses::~Addresses() {
  slots[slot_].size_bytes = 0;
  slots[slot_].data = nullptr;
  ::munmap(data_, size_bytes_);
}

void Addresses::seal() const {
  if (!without_access(data_, size_bytes_)) fail_for_addresses(size_bytes_);
}

bool Addresses::contains(const void* address) {
  return std::ranges::any_of(slots, [&](const Slot& slot) {
    const std::byte* data = slot.data;
    return data && address >= data && address < data + slot.size_bytes;
  });
}

void Addresses::seal_all() {
  for (Slot& slot : slots) {
    if (!slot.data) continue;
    if (const auto size_bytes = slot.size_bytes.exchange(0)) without_access(slot.data, size_bytes);
    slot.data = nullptr;
  }
}

}  // namespace hetstage::paging
