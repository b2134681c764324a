#pragma once

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>

#include "wire/text.hpp"

namespace hetstage::paging {

using Clock = std::chrono::steady_clock;

/// Bytes of a map, counted from its first.
struct Range {
  std::size_t start = 0;
  std::size_t size = 0;

  std::size_t end() const { return start + size; }
};

/// An errno value, with the cause and the remedy in words.
class Failure : public std::runtime_error {
 public:
  Failure(int code, const std::string& message) : std::runtime_error(message), code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

template <class... Parts>
[[noreturn]] void fail(int code, const Parts&... parts) {
  throw Failure(code, text(parts...));
}

inline std::string reason(int code) { return std::generic_category().message(code); }

inline std::size_t round_up(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}

inline std::size_t page_bytes() { return ::sysconf(_SC_PAGESIZE); }

/// For what happens where there is no caller to tell. It takes no lock of stdio's, which a thread
/// that is stopped in a fault may hold.
inline void complain(const std::string& message) {
  const std::string line = "ummap: " + message + "\n";
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, line.data(), line.size());
}

/// A thread that runs none of the program's signal handlers, which might touch a map.
template <class Work>
std::thread quiet_thread(Work work) {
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
