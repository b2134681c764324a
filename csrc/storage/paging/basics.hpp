#pragma once

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <string>
#include <thread>

#include "base/os_error.hpp"
#include "storage/page_size.hpp"

namespace hetstage::paging {

using storage::page_bytes;
using storage::round_up;

using Clock = std::chrono::steady_clock;

/// Bytes of a map, counted from its first.
struct Range {
  std::size_t start = 0;
  std::size_t size = 0;

  std::size_t end() const { return start + size; }
};

/// Runs an action when its scope ends.
template <class Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ScopeExit(const ScopeExit&) = delete;
  ~ScopeExit() { action_(); }

 private:
  Action action_;
};

/// Reports a problem that has no caller to return to. It avoids stdio, whose lock may be held by a
/// thread that is stopped in a fault.
inline void print_warning(const std::string& message) {
  const std::string line = "ummap: " + message + "\n";
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, line.data(), line.size());
}

/// A thread that runs none of the program's signal handlers, which might touch a map.
template <class BusyScope>
std::thread signal_free_thread(BusyScope work) {
  struct Masked {
    sigset_t before;
    Masked() {
      sigset_t all;
      ::sigfillset(&all);
      ::sigdelset(&all, SIGSEGV);
      ::pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~Masked() { ::pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } masked;
  return std::thread(std::move(work));
}

}  // namespace hetstage::paging
