// MPI's cache of RDMA registrations hears of the memory that a segment gives back.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include "pool/segment.hpp"

namespace hetstage::pool {
namespace {

// From UCX's ucm/api/ucm.h: UCM_EVENT_VM_UNMAPPED, and its member of ucm_event_t.
constexpr int vm_unmapped = 1 << 17;
struct Unmapped {
  std::byte* address;
  std::size_t size_bytes;
};
using UcmHandler = void(int, Unmapped*, void*);

TEST(Registrations, UcxHearsOfADiscard) {
  void* ucs = ::dlopen("libucs.so.0", RTLD_NOW);
  if (!ucs) GTEST_SKIP() << ::dlerror();
  const auto listen = reinterpret_cast<int8_t (*)(int, int, UcmHandler*, void*)>(
      ::dlsym(ucs, "ucm_set_event_handler"));
  const auto stop_listening =
      reinterpret_cast<void (*)(int, UcmHandler*, void*)>(::dlsym(ucs, "ucm_unset_event_handler"));
  UcmHandler* note = [](int, Unmapped* event, void* last) {
    *static_cast<Unmapped*>(last) = *event;
  };

  Segment segment(0, nameless_file({}), 3 * chunk_bytes, false);
  segment.back(0, 3 * chunk_bytes);
  std::fill_n(segment.data(), 3 * chunk_bytes, std::byte{1});
  Unmapped last{};
  ASSERT_EQ(listen(vm_unmapped, 0, note, &last), 0);
  segment.discard(chunk_bytes - 64, chunk_bytes + 128);
  stop_listening(vm_unmapped, note, &last);

  EXPECT_EQ(last.address, segment.data() + chunk_bytes);
  EXPECT_EQ(last.size_bytes, std::size_t{chunk_bytes});
  EXPECT_EQ(segment.data()[chunk_bytes - 1], std::byte{1});
  EXPECT_EQ(segment.data()[chunk_bytes], std::byte{0});
  EXPECT_EQ(segment.data()[2 * chunk_bytes], std::byte{1});
}

}  // namespace
}  // namespace hetstage::pool
