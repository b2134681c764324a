#include "device/pipeline.hpp"

#include <map>
#include <utility>

#include "base/error.hpp"

namespace hetstage::device {

Stream Slot::stream() {
  if (!stream_) stream_ = make_stream();
  is_used_ = true;
  return stream_;
}

void Slot::finish() {
  const auto then = std::exchange(on_completion, nullptr);
  if (std::exchange(is_used_, false)) await(stream_);
  if (then) then();
}

Pipeline::Shared& Pipeline::of_context() {
  static std::mutex mutex;
  static auto& all = *new std::map<std::uint64_t, Shared>;  // Threads may outlast `main`.
  const std::lock_guard lock(mutex);
  return all[context_id()];
}

Pipeline::Pipeline() : shared_(of_context()), lock_(shared_.mutex) {}

Pipeline::~Pipeline() {
  if (finished_) return;
  for (Slot& slot : shared_.slots) {
    slot.on_completion = nullptr;
    try {
      slot.finish();
    } catch (const Error&) {  // The first failure is on its way to the caller.
    }
  }
}

Slot& Pipeline::next() {
  Slot& slot = shared_.slots[turn_++ % shared_.slots.size()];
  slot.finish();
  return slot;
}

void Pipeline::finish() {
  for (std::size_t count = 0; count < shared_.slots.size(); ++count) next();
  finished_ = true;
}

}  // namespace hetstage::device
