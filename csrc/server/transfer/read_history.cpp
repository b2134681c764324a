#include "server/transfer/read_history.hpp"

#include <algorithm>

namespace hetstage::server {

bool ReadHistory::Read::operator==(const Read& other) const {
  return windows == other.windows && wanted.order == other.wanted.order &&
         wanted.fields == other.wanted.fields && policy == other.policy && type == other.type;
}

void ReadHistory::note(StepId step, Read read) {
  hits_ += unread_.erase(step);
  if (step < step_) return;
  if (step > step_) begin_step(step);
  const auto same = std::ranges::find(entries_, read, &Entry::read);
  if (same != entries_.end()) {
    same->streak += std::exchange(same->last_step, step) != step;
  } else if (entries_.size() < max_reads) {
    entries_.push_back({std::move(read), 1, step});
  }
}

void ReadHistory::begin_step(StepId step) {
  const auto was_left_out = [this](const Entry& entry) { return entry.last_step != step_; };
  const auto was_wrong = [&](const Entry& entry) {
    return was_left_out(entry) && is_steady(entry);
  };
  if (std::ranges::any_of(entries_, was_wrong)) back_off();
  std::erase_if(entries_, was_left_out);
  step_ = step;
}

std::vector<const ReadHistory::Read*> ReadHistory::guesses(StepId step) const {
  std::vector<const Read*> reads;
  if (step <= step_ || (unread_.size() >= max_steps_ahead && !unread_.contains(step))) return reads;
  for (const Entry& entry : entries_) {
    if (is_steady(entry)) reads.push_back(&entry.read);
  }
  return reads;
}

void ReadHistory::note_freed(StepId step) {
  if (unread_.erase(step) == 0) return;
  // The other steps of the same wrong guess do not count again.
  if (std::ranges::none_of(entries_, [this](const Entry& entry) { return is_steady(entry); }))
    return;
  back_off();
  for (Entry& entry : entries_) entry.streak = 0;
}

void ReadHistory::back_off() {
  steady_streak_ = std::exchange(hits_, 0) >= hits_to_forgive ? least_streak : 2 * steady_streak_;
}

}  // namespace hetstage::server
