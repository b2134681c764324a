// Threads touch, sync and pin one map, which is far larger than its limit.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <ummap.h>

#include "service.hpp"

namespace hetstage {
namespace {

// Page protection orders a touch and the pager's copy of that page, and no sanitizer sees that.
[[gnu::no_sanitize("thread")]] int count_up(void* place) { return ++*static_cast<char*>(place); }

using Maps = testing::TestWithParam<std::tuple<int, int>>;

TEST_P(Maps, ThreadsLoseNoStore) {
  constexpr int threads = 4, segments = 32, rounds = 3;
  const auto [mechanism, policy] = GetParam();
  const std::size_t segment_bytes = ::sysconf(_SC_PAGESIZE);
  const TemporaryFolder folder;
  const Descriptor file(::open((folder.path / "data").c_str(), O_RDWR | O_CREAT, 0600));
  const ummap_storage storage{.version = UMMAP_ABI, .flags = UMMAP_CREATE, .fd = file.get()};
  const ummap_options options{.version = UMMAP_ABI,
                              .ptype = policy,
                              .seg_size = segment_bytes,
                              .limit = 12 * segment_bytes,
                              .flush_interval = 1,
                              .mechanism = mechanism};
  void* map = nullptr;
  ASSERT_EQ(ummap_open(segments * segment_bytes, &storage, &options, &map), 0)
      << ummap_last_error();
  in_threads(threads, [&](int thread) {
    for (int turn = 0; turn < rounds * segments; ++turn) {
      char* const place =
          static_cast<char*>(map) + turn * (2 * thread + 1) % segments * segment_bytes + thread;
      const bool pins = turn % 7 == 0;
      EXPECT_EQ(pins ? ummap_pin(place, 1, PROT_READ | PROT_WRITE) : 0, 0);
      EXPECT_EQ(count_up(place), turn / segments + 1);
      EXPECT_EQ(pins ? ummap_unpin(place, 1, PROT_READ | PROT_WRITE) : 0, 0);
    }
    EXPECT_EQ(umsync(map, thread % 2), 0);
  });
  ASSERT_EQ(umunmap(map, 1), 0);
  for (int segment = 0; segment < segments; ++segment) {
    std::string counts(threads, 0);
    ASSERT_EQ(::pread(file.get(), counts.data(), threads, segment * segment_bytes), threads);
    EXPECT_EQ(counts, std::string(threads, rounds));
  }
}

// 0 is userfaultfd wherever the system allows that.
INSTANTIATE_TEST_SUITE_P(All, Maps,
                         testing::Combine(testing::Values(0, int{UMMAP_MPROTECT}),
                                          testing::Values(int{UMMAP_PTYPE_LRU},
                                                          int{UMMAP_PTYPE_WIRO})));

}  // namespace
}  // namespace hetstage
