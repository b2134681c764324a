#pragma once

#include <functional>

namespace hetstage::client {

/// How many forks have led to this process, since it first had a guard. Quicker than `getpid`.
int fork_count();

/// Keeps a socket from the children that this process forks. One that kept it open would hide this
/// process' death from the server.
class ForkGuard {
 public:
  enum class Moment { before, in_parent, in_child };

  /// `on_fork` is called around each fork of the process that made the guard.
  ForkGuard(int fd, std::function<void(Moment)> on_fork);
  ForkGuard(const ForkGuard&) = delete;
  ~ForkGuard();

  /// Whether this is a child's copy. The descriptor is then still open, but no longer the socket.
  bool inherited() const { return inherited_; }

 private:
  static void tell_all(Moment moment);

  int fd_;
  std::function<void(Moment)> on_fork_;
  bool inherited_ = false;
};

}  // namespace hetstage::client
