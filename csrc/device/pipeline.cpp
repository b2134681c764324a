#include "device/pipeline.hpp"

#include <map>
#include <utility>

#include "base/error.hpp"

namespace hetstage::device {

void Lane::finish() {
  const auto then = std::exchange(sequel, nullptr);
  if (stream_) await(stream_);
  if (then) then();
}

Lanes::Shared& Lanes::of_context() {
  static std::mutex mutex;
  static auto& all = *new std::map<std::uint64_t, Shared>;  // Threads may outlast `main`.
  const std::lock_guard lock(mutex);
  return all[context_id()];
}

Lanes::Lanes() : shared_(of_context()), lock_(shared_.mutex) {}

Lanes::~Lanes() {
  if (finished_) return;
  for (Lane& lane : shared_.lanes) {
    lane.sequel = nullptr;
    try {
      lane.finish();
    } catch (const Error&) {  // The first failure is on its way to the caller.
    }
  }
}

Lane& Lanes::next() {
  Lane& lane = shared_.lanes[turn_++ % shared_.lanes.size()];
  lane.finish();
  return lane;
}

void Lanes::finish() {
  for (std::size_t count = 0; count < shared_.lanes.size(); ++count) next();
  finished_ = true;
}

}  // namespace hetstage::device
