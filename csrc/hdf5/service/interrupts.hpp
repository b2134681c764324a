#pragma once

#include <signal.h>

#include <atomic>

namespace hetstage::hdf5 {

/// Notices Ctrl-C in a program that handles it later, as Python does after HDF5 has returned.
class InterruptWatch {
 public:
  InterruptWatch() {
    ::sigaction(SIGINT, nullptr, &program_);
    if (program_.sa_handler == SIG_DFL || program_.sa_handler == SIG_IGN || busy_.exchange(true)) {
      return;
    }
    programs_action_ = program_;
    interrupted_ = false;
    struct sigaction ours = program_;
    ours.sa_flags |= SA_SIGINFO;
    ours.sa_sigaction = [](int signal, siginfo_t* info, void* context) {
      interrupted_ = true;
      if (programs_action_.sa_flags & SA_SIGINFO) {
        return programs_action_.sa_sigaction(signal, info, context);
      }
      programs_action_.sa_handler(signal);
    };
    watching_ = ::sigaction(SIGINT, &ours, nullptr) == 0;
  }
  ~InterruptWatch() {
    if (!watching_) return;
    ::sigaction(SIGINT, &program_, nullptr);
    busy_ = false;
  }
  bool interrupted() const { return watching_ && interrupted_; }

 private:
  static inline std::atomic<bool> busy_ = false, interrupted_ = false;
  static inline struct sigaction programs_action_ = {};
  struct sigaction program_ = {};
  bool watching_ = false;
};

}  // namespace hetstage::hdf5
