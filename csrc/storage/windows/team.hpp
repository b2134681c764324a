#pragma once

// Ranks that succeed or fail as one, so that none is left waiting for another.

#include <functional>

#include "storage/windows/hints.hpp"

namespace hetstage::windows {

/// A failure that every rank has, by the same words.
struct SharedFailure : Failure {
  SharedFailure(int code, const std::string& message, bool own)
      : Failure(code, message), is_own(own) {}
  bool is_own;
};

/// Collective. If `work` throws on any rank, the lowest one's failure is thrown on all.
void together(Handle comm, const std::function<void()>& work);

/// A private copy of a communicator, on which MPI returns its errors.
class Team {
 public:
  explicit Team(Handle comm);
  Team(const Team&) = delete;
  ~Team() { PMPI(Comm_free, &stored_); }

  Handle comm() const { return abi().load(&stored_); }
  /// For each rank, the lowest one on its host. Collective, like all below.
  std::vector<int> hosts() const;
  bool all(bool mine) const;
  void barrier() const { check(PMPI(Barrier, comm())); }

  const int rank;
  const int size;

 private:
  Handle stored_ = 0;
};

}  // namespace hetstage::windows
