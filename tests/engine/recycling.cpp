// Objects that the server uses again are freed for good under the address sanitizer.

#include <gtest/gtest.h>

#include "server/core/mailbox.hpp"

namespace hetstage::server {
namespace {

struct NoHost final : Runtime {
  void reply(RequestKey, const wire::Reply&) override {}
  void forward(NodeId, std::string_view) override {}
  void transfer(const Transfer&) override {}
  void set_alarm(const Alarm&) override {}
  void stop() override {}
};

/// `stale` is of an object that has gone, and `fresh` of the one that was made next.
void expect_reused_or_poisoned(const volatile std::uint64_t* stale, const std::uint64_t* fresh) {
#ifdef __SANITIZE_ADDRESS__
  EXPECT_DEATH(std::exit(*stale == *fresh), "heap-use-after-free");
#else
  EXPECT_EQ(stale == fresh, recycles);
#endif
}

TEST(RecyclingAllocator, EntryOfAMap) {
  ByRequest<std::uint64_t> entries;
  const std::uint64_t* stale = &entries[{1, 1}];
  entries.clear();
  expect_reused_or_poisoned(stale, &entries[{1, 2}]);
}

TEST(RecyclingAllocator, MessageThatHasBeenHandled) {
  NoHost host;
  Mailbox mail({}, host);
  mail.post(FreeStep{1});
  const std::uint64_t* stale = &std::get<FreeStep>(mail.front()).step_id;
  mail.pop();
  mail.post(FreeStep{2});
  expect_reused_or_poisoned(stale, &std::get<FreeStep>(mail.front()).step_id);
}

}  // namespace
}  // namespace hetstage::server
