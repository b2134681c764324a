#pragma once

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// Tells the trace when puts begin to wait, and when they stop.
class StallReports {
 public:
  explicit StallReports(Mailbox& mail) : mail_(mail) {}

  /// The put waits for room in this reader's queue or, with none, in memory.
  void note(const OpenPut& put, const Reader* reader) {
    const auto [entry, is_new] =
        stalls_.try_emplace({put.variable->id, put.step, put.writer, reader ? reader->task : 0});
    entry->second.is_noted = true;
    if (!is_new) return;
    entry->second.stall = {put.variable->name, put.step, put.client.outside ? "" : put.client.task,
                           reader ? reader->plan().task : ""};
    mail_.post(StallChanged{entry->second.stall, true});
  }

  /// Ends the stalls that have not been noted since the last call.
  void end_others() {
    for (auto next = stalls_.begin(); next != stalls_.end();) {
      const auto entry = next++;
      if (std::exchange(entry->second.is_noted, false)) continue;
      mail_.post(StallChanged{std::move(entry->second.stall), false});
      stalls_.erase(entry);
    }
  }

 private:
  /// The variable, the step, and the numbers of the writing and the reading task.
  using Key = std::tuple<std::uint64_t, Step, std::uint32_t, std::uint32_t>;
  struct Entry {
    Stall stall;
    bool is_noted = false;
  };

  Mailbox& mail_;
  std::map<Key, Entry, std::less<>, RecyclingAllocator<std::pair<const Key, Entry>>> stalls_;
};

}  // namespace hetstage::server
