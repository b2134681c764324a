#include "capi/read_ahead.hpp"

namespace hetstage::capi {
namespace {

/// A get that is not taken still shows in the trace, so only a firm habit is followed.
constexpr int habit_steps = 8;

}  // namespace

std::unique_ptr<client::Reading> ReadAhead::take(const Subject& get, const Query& query) {
  const std::lock_guard lock(mutex_);
  const auto found = loops_.find(get.name);
  if (found == loops_.end()) return nullptr;
  Loop& loop = found->second;
  if (loop.habit != query) {
    loop.habit = query;
    loop.streak = 0;
    loop.sent.reset();
  }
  loop.kept = loop.offer.step == get.step;
  return loop.sent_step == get.step ? std::move(loop.sent) : nullptr;
}

void ReadAhead::move_on(client::Client& client, const std::vector<std::string>& names, Step step) {
  const std::lock_guard lock(mutex_);
  Loop& loop = loops_[names.front()];
  const bool in_turn = loop.names == names && loop.offer.step == step;
  loop.streak = std::exchange(loop.kept, false) && in_turn ? loop.streak + 1 : 0;
  loop.sent.reset();
  if (loop.streak < habit_steps || !loop.offer.following) return;
  loop.sent_step = *loop.offer.following;
  const Subject get{"get", names.front(), loop.sent_step};
  loop.sent = std::make_unique<client::Reading>(
      client.get(loop.habit->request(get, false, {.blocking = false})));
}

void ReadAhead::offered(const std::vector<std::string>& names, const wire::Offer& offer) {
  const std::lock_guard lock(mutex_);
  Loop& loop = loops_[names.front()];
  loop.names = names;
  loop.offer = offer;
  if (!offer.step) loops_.erase(names.front());
}

void ReadAhead::forget(const std::string& name) {
  const std::lock_guard lock(mutex_);
  loops_.erase(name);
}

}  // namespace hetstage::capi
