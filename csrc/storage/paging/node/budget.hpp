#pragma once

#include "storage/paging/basics.hpp"
#include "storage/paging/node/shared_file.hpp"
#include "storage/paging/settings.hpp"

namespace hetstage::paging {

/// This process' part in the node's limit. All who have the same user, limit and group keep their
/// accounts in one file of shared memory.
///
/// A member holds a record lock on its account, which shows that it lives. No member waits for
/// another to make room, as that one may be stopped.
///
/// Not thread-safe, but for `wait_for_change`.
class NodeBudget {
 public:
  explicit NodeBudget(const Settings& settings);
  /// The last to leave removes the file. One who has left can go on, but no longer counts.
  void leave();

  /// Takes back the shares of members who have died. It costs a system call for each member.
  void drop_dead_members();

  void publish(std::size_t resident_bytes);
  /// What this process is entitled to.
  std::size_t share_bytes() const;
  /// What it may have if nobody else needs any.
  std::size_t ceiling_bytes() const;
  /// Whether it may have this much now. If not, those who have more than their share are told.
  bool admits(std::size_t resident_bytes);
  /// What it should shrink to, for the sake of others. Each call for help is answered once.
  std::size_t goal_bytes(std::size_t resident_bytes);

  /// Changes whenever goals may have.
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
