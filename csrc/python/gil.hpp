#pragma once

#include <cxxabi.h>
#include <pybind11/pybind11.h>

#include <exception>

#include "client/wait.hpp"

namespace hetstage::python {

/// Runs `work` without the GIL. Unlike with gil_scoped_release, no destructor takes the GIL back:
/// Python ends a daemon thread there if it is exiting, and that would abort the process.
template <class Work>
void unlocked(const Work& work) {
  std::exception_ptr failure;
  PyThreadState* thread = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  PyEval_RestoreThread(thread);
  if (failure) std::rethrow_exception(failure);
}

/// Keeps the GIL through a call of the client, until that is about to block. Releasing it for a
/// short call could cost a whole switch interval, if another thread takes it meanwhile.
class LazyUnlock final : client::BlockingHook {
 public:
  /// Runs `work(unlock)`, which must use Python only inside `unlock.with_gil`. As in `unlocked`, no
  /// destructor takes the GIL back.
  template <class Work>
  static void during(const Work& work) {
    LazyUnlock unlock;
    std::exception_ptr failure;
    try {
      client::blocking_hook = &unlock;
      work(unlock);
    } catch (const abi::__forced_unwind&) {
      throw;
    } catch (...) {
      failure = std::current_exception();
    }
    unlock.relock();
    if (failure) std::rethrow_exception(failure);
  }

  template <class Work>
  void with_gil(const Work& work) {
    relock();
    work();
    client::blocking_hook = this;
  }

 private:
  void run() override { thread_ = PyEval_SaveThread(); }
  void relock() {
    client::blocking_hook = nullptr;
    if (thread_) PyEval_RestoreThread(std::exchange(thread_, nullptr));
  }

  PyThreadState* thread_ = nullptr;
};

/// Lets other threads run during a copy that takes more than a few microseconds.
inline void before_copying(std::int64_t size_bytes) {
  if (size_bytes > 64 << 10) client::before_blocking();
}

}  // namespace hetstage::python
