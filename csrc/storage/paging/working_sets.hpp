#pragma once

#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "storage/paging/basics.hpp"

namespace hetstage::paging {

/// One instruction can need this many segments at once: a move whose ends both cross a border.
constexpr std::size_t segments_per_instruction = 4;

/// The segments that must stay resident for each thread to make progress, however tight memory is.
/// Normally that is the segment of its last fault. If it faults again on a recent one, a single
/// instruction may need several, so all its recent ones stay.
class WorkingSets {
 public:
  struct Place {
    const void* map = nullptr;
    std::size_t index = 0;

    bool operator==(const Place&) const = default;
  };

  void begin_fault(pid_t id, Place place) {
    Thread& thread = threads_[id];
    thread.until = Clock::time_point::max();
    auto& recent = thread.recent;
    if (recent[0] == place) return;
    const auto found = std::ranges::find(recent, place);
    thread.held = found == recent.end() ? 1 : recent.size();
    std::shift_right(recent.begin(), found == recent.end() ? found : found + 1, 1);
    recent[0] = place;
  }

  void end_fault(pid_t id) {
    const auto now = Clock::now();
    threads_[id].until = now + std::chrono::seconds(1);
    std::erase_if(threads_, [&](const auto& entry) { return entry.second.until < now; });
  }

  bool has(Place place) const {
    return std::ranges::any_of(threads_, [&](const auto& entry) {
      const auto& [id, thread] = entry;
      return std::count(thread.recent.begin(), thread.recent.begin() + thread.held, place) > 0 &&
             Clock::now() <= thread.until && ::syscall(SYS_tgkill, ::getpid(), id, 0) == 0;
    });
  }

 private:
  struct Thread {
    std::array<Place, segments_per_instruction> recent;
    std::size_t held = 0;
    Clock::time_point until;
  };

  std::unordered_map<pid_t, Thread> threads_;
};

}  // namespace hetstage::paging
