#include "client/transport/fork_guard.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <set>

namespace hetstage::client {
namespace {

// Never destroyed, as a connection may outlive this file's statics.
auto& guards_mutex = *new std::mutex;
auto& guards = *new std::set<ForkGuard*>;
int forks = 0;

}  // namespace

int fork_count() { return forks; }

void ForkGuard::tell_all(Moment moment) {
  if (moment == Moment::before) guards_mutex.lock();
  if (moment == Moment::in_child) ++forks;
  for (ForkGuard* guard : guards) {
    if (guard->inherited_) continue;
    guard->on_fork_(moment);
    if (moment != Moment::in_child) continue;
    const int nothing = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
    ::dup3(nothing, guard->fd_, O_CLOEXEC);
    ::close(nothing);
    guard->inherited_ = true;
  }
  if (moment != Moment::before) guards_mutex.unlock();
}

ForkGuard::ForkGuard(int fd, std::function<void(Moment)> on_fork)
    : fd_(fd), on_fork_(std::move(on_fork)) {
  [[maybe_unused]] static const int once =
      ::pthread_atfork([] { tell_all(Moment::before); }, [] { tell_all(Moment::in_parent); },
                       [] { tell_all(Moment::in_child); });
  const std::lock_guard lock(guards_mutex);
  guards.insert(this);
}

ForkGuard::~ForkGuard() {
  const std::lock_guard lock(guards_mutex);
  guards.erase(this);
}

}  // namespace hetstage::client
