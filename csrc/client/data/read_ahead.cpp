#include "client/data/read_ahead.hpp"

namespace hetstage::client {
namespace {

/// A get that is not taken still shows in the trace, so only a firm habit is followed.
constexpr int habit_steps = 8;

}  // namespace

std::unique_ptr<GetOperation> ReadAhead::take(const wire::Get& get) {
  if (get.view || !get.wait_mode.blocking) return nullptr;
  const std::lock_guard lock(mutex_);
  const auto found = loops_.find(get.name);
  if (found == loops_.end()) return nullptr;
  Loop& loop = found->second;
  signature_.clear();
  wire::encode(signature_, get.selection);
  wire::encode(signature_, get.form);
  if (loop.signature != signature_) {
    loop.signature = signature_;
    loop.habit = get;
    loop.habit.wait_mode = {.blocking = false};
    loop.streak = 0;
    loop.sent.reset();
  }
  loop.kept = loop.offer.step == get.step;
  return loop.habit.step == get.step ? std::move(loop.sent) : nullptr;
}

void ReadAhead::move_on(const std::shared_ptr<Session>& session, const wire::NextStep& next) {
  const std::lock_guard lock(mutex_);
  Loop& loop = loops_[next.names.front()];
  const bool in_turn = loop.names == next.names && loop.offer.step == next.after;
  loop.streak = std::exchange(loop.kept, false) && in_turn ? loop.streak + 1 : 0;
  loop.sent.reset();
  if (loop.streak < habit_steps || !loop.offer.following) return;
  loop.streak = habit_steps;
  loop.habit.step = *loop.offer.following;
  loop.sent = std::make_unique<GetOperation>(session, loop.habit);
}

void ReadAhead::offered(const wire::NextStep& next, const wire::StepOffer& offer) {
  if (!offer.step) return forget(next.names.front());
  const std::lock_guard lock(mutex_);
  Loop& loop = loops_[next.names.front()];
  loop.names = next.names;
  loop.offer = offer;
}

void ReadAhead::forget(const std::string& name) {
  const std::lock_guard lock(mutex_);
  loops_.erase(name);
}

void ReadAhead::forget_all() {
  const std::lock_guard lock(mutex_);
  loops_.clear();
}

}  // namespace hetstage::client
