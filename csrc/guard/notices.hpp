#pragma once

// What a rank's processes tell its guard, since an exit status can come late or be wrong.
//
// HETSTAGE_NOTICES names a pipe that takes these lines:
//   failed STATUS EXCEPTION   from standalone/python_main.py
//   world PID SIZE LIBRARY    from csrc/rank, after MPI_Init or MPI_Session_init
//   abort PID CODE            from csrc/rank, before MPI_Abort
//   left PID 0                from csrc/rank, before MPI_Finalize or an exit with status 0

#include <sys/types.h>

#include <optional>

#include "guard/fields.hpp"

namespace hetstage::guard {

/// A rank's own MPI process, its member, is the one whose world has the task's size. MPI processes
/// that start while it lives are its helpers, and their world sizes and aborts are ignored.
class Notices {
 public:
  struct Failure {
    enum { exception, abort, split_world, lost_member } cause;
    Fields result;
  };

  explicit Notices(int ranks) : ranks_(ranks) {}

  void read(const std::string& lines);
  /// A wrapper that exits with status 0 has still failed if its MPI process died before
  /// MPI_Finalize. mpiexec notices that only if other ranks are still running.
  void on_success(pid_t program);
  const std::optional<Failure>& failure() const { return failure_; }

 private:
  bool is_helper(pid_t pid) const;
  void on_world(pid_t pid, int size, const char* library);

  int ranks_;
  pid_t member_ = 0;
  bool has_member_left_ = false;
  std::optional<Failure> failure_;
};

}  // namespace hetstage::guard
