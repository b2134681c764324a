#include "server/flow/steps/released_steps.hpp"

#include <ranges>

namespace hetstage::server {
namespace {

/// Besides the newest, up to this many steps and bytes keep their blocks.
constexpr std::size_t max_whole_steps = 64;
constexpr std::int64_t max_whole_bytes = 1 << 20;

constexpr std::size_t max_digested_steps = 100'000;

}  // namespace

void ReleasedSteps::add(const wire::StepHeader& header, StepState state) {
  whole_.insert_or_assign(header.step, Whole{header, std::move(state)});
  std::size_t count = 0;
  std::int64_t bytes = 0;
  for (auto older = std::next(whole_.rbegin()); older != whole_.rend(); ++older) {
    Whole& whole = older->second;
    // An incomplete step is kept longer: its remaining puts may overlap any part of it.
    if (whole.state.complete)
      bytes += std::min(whole.state.covered * whole.state.type.size_bytes, max_whole_bytes + 1);
    if (++count > max_whole_steps || (whole.state.complete && bytes > max_whole_bytes))
      digest(whole);
  }
}

StepState* ReleasedSteps::find(Step step) {
  const auto found = whole_.find(step);
  return found == whole_.end() ? nullptr : &found->second.state;
}

std::optional<ReleasedSteps::Digests> ReleasedSteps::digests(Step step) const {
  const auto found = digests_.find(step);
  return found == digests_.end() ? std::nullopt : std::optional(loaded<Digests>(found->second));
}

std::vector<StepId> ReleasedSteps::ids() const {
  std::vector<StepId> ids;
  for (const auto& [step, whole] : whole_) ids.push_back(whole.state.id);
  return ids;
}

void ReleasedSteps::close_below(Step step) {
  for (auto next = whole_.begin(); next != whole_.end() && next->first < step;) spend(next++);
  while (!digests_.empty() && digests_.begin()->first < step) erase_oldest_digests();
}

bool ReleasedSteps::reduce_to_digests() {
  for (auto& [step, whole] : whole_) digest(whole);
  return !whole_.empty();
}

void ReleasedSteps::digest(Whole& whole) {
  if (whole.is_spent || std::exchange(whole.is_digesting, true)) return;
  const StepState& state = whole.state;
  mail_.post(DigestStep{{variable_, whole.header.step, state.id},
                        whole.header,
                        state.given == StepState::Given::all
                            ? state.given_within(Box::whole(*state.final_shape()))
                            : state.given_parts->all()});
}

void ReleasedSteps::digested(StepDigested& result) {
  const auto entry = whole_.find(result.purpose.step);
  if (entry == whole_.end() || entry->second.is_spent) return;
  const auto& [header, state, is_digesting, is_spent] = entry->second;
  if (state.id != result.purpose.step_id) return;
  Digests record{variable_, header};
  if (state.given != StepState::Given::nothing) record.attrs = state.attrs.digests();
  if (!result.failure) record.tiles = std::move(result.tiles);
  const std::string& bytes = digests_[header.step] = stored(record);
  changes_.write_now(key_of('d', variable_, header.step), bytes);
  if (digests_.size() > max_digested_steps) {
    forgotten_to = std::max(forgotten_to, digests_.begin()->first);
    erase_oldest_digests();
  }
  spend(entry);
}

void ReleasedSteps::unpin(Step step, StepId id) {
  const auto entry = whole_.find(step);
  if (entry == whole_.end() || entry->second.state.id != id) return;
  --entry->second.state.open_gets;
  if (entry->second.is_spent) spend(entry);
}

void ReleasedSteps::spend(Entry entry) {
  entry->second.is_spent = true;
  const StepState& state = entry->second.state;
  if (state.open_gets > 0) return;
  changes_.freed(state.id);
  mail_.to_all(FreeStep{state.id});
  whole_.erase(entry);
}

void ReleasedSteps::erase_oldest_digests() {
  changes_.erase_later(key_of('d', variable_, digests_.begin()->first));
  digests_.erase(digests_.begin());
}

}  // namespace hetstage::server
