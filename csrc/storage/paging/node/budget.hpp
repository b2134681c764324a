#pragma once

#include "storage/paging/basics.hpp"
#include "storage/paging/node/shared_file.hpp"
#include "storage/paging/settings.hpp"

namespace hetstage::paging {

/// This process' share of the node's memory limit. All processes with the same user, limit and
/// group record their usage in one file in shared memory.
///
/// Each member holds a record lock on its account, which shows that it is alive. No member waits
/// for another to free memory, because that one may be stopped.
///
/// Only `wait_for_change` is thread-safe.
class NodeBudget {
 public:
  explicit NodeBudget(const Settings& settings);
  /// The last member to leave removes the file. The other calls still work afterwards, but this
  /// process is no longer counted.
  void leave();

  /// Takes back the shares of members who have died. It costs a system call for each member.
  void drop_dead_members();

  void publish(std::size_t resident_bytes);
  /// This process' equal share of the limit.
  std::size_t share_bytes() const;
  /// The most that it may use while no other member needs any.
  std::size_t ceiling_bytes() const;
  /// Whether it may use this much now. If it is denied its own share, the members above theirs are
  /// asked to shrink.
  bool admits(std::size_t resident_bytes);
  /// The size that it should shrink to. Each request from another member halves its excess once.
  std::size_t goal_bytes(std::size_t resident_bytes);

  /// Changes whenever `goal_bytes` may have changed.
  std::uint32_t generation() const;
  void wait_for_change(std::uint32_t seen, bool briefly) const;

 private:
  struct Table;

  std::size_t allowance_bytes() const;
  void notify();

  std::size_t limit_bytes_;
  bool dynamic_;
  SharedFile file_;
  Table* table_;
  std::size_t mine_ = 0;
  std::uint32_t reclaims_seen_ = 0;
  Clock::time_point next_reclaim_;
  Clock::time_point next_liveness_check_;
};

}  // namespace hetstage::paging
