#pragma once

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// Tells the trace when puts begin to wait, and when they stop.
class HoldReports {
 public:
  explicit HoldReports(Mailbox& mail) : mail_(mail) {}

  /// The put waits for room in this reader's queue or, with none, in memory.
  void note(const OpenPut& put, const Reader* reader) {
    const auto [entry, is_new] =
        holds_.try_emplace({put.variable->id, put.step, put.writer, reader ? reader->task : 0});
    entry->second.is_noted = true;
    if (!is_new) return;
    entry->second.hold = {put.variable->name, put.step, put.who.outside ? "" : put.who.task,
                          reader ? reader->plan().task : ""};
    mail_.post(Held{entry->second.hold, true});
  }

  /// Those that have not been noted since the last call are over.
  void end_others() {
    for (auto next = holds_.begin(); next != holds_.end();) {
      const auto entry = next++;
      if (std::exchange(entry->second.is_noted, false)) continue;
      mail_.post(Held{std::move(entry->second.hold), false});
      holds_.erase(entry);
    }
  }

 private:
  /// The variable, the step, and the numbers of the writing and the reading task.
  using Key = std::tuple<std::uint64_t, Step, std::uint32_t, std::uint32_t>;
  struct Entry {
    Hold hold;
    bool is_noted = false;
  };

  Mailbox& mail_;
  std::map<Key, Entry, std::less<>, Recycling<std::pair<const Key, Entry>>> holds_;
};

}  // namespace hetstage::server
