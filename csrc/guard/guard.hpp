#pragma once

#include <functional>

#include "guard/host.hpp"
#include "guard/link.hpp"
#include "guard/notices.hpp"

namespace hetstage::guard {

enum class Role {
  rank,    ///< Below mpiexec or srun.
  alone,   ///< A task's only rank, with no mpiexec.
  mpiexec  ///< Or srun.
};

/// Blocks the signals that a guard reads or outlives, and returns a descriptor to read them from.
Descriptor take_signals();

/// Runs one program, sends its output and one result, and sees to it that nothing outlives it.
class Guard {
 public:
  /// Beside the fields of `start_program`, `spec` has `ranks`, the size of the job, and `scratch`,
  /// the variables to point at a private folder. `parent_pipe` reaches end of file when mpiexec has
  /// killed the process that it started.
  Guard(Link link, Role role, Fields spec, Descriptor signals, Descriptor parent_pipe);

  /// Whether the program has succeeded.
  bool run();

 private:
  void start(Cleanup& cleanup);
  void wait_for_program();
  void end_descendants();
  void report(const Fields& result);
  void end(const char* asker);
  bool has_succeeded() const { return status_ == 0 && !notices_.failure(); }

  /// Handles what happens until the condition holds.
  void wait(const std::function<bool()>& is_over, Deadline deadline = never);
  void poll_once(Deadline deadline);
  void on_signals();
  void on_messages();
  void on_notices();

  Link link_;
  Role role_;
  Fields spec_;
  Descriptor signals_, parent_pipe_, output_;
  Pipe notice_pipe_;
  Notices notices_;
  bool is_linked_ = true;

  pid_t program_ = 0;
  bool has_children_ = false;
  /// Negative for a signal.
  std::optional<int> status_;
  bool has_reported_ = false;
  /// Who asked for the end, once one has: "launcher", "mpiexec" or "signal".
  std::string ended_by_;
};

}  // namespace hetstage::guard
