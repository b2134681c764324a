#pragma once

// Exceptions end here: outside, an error is a status and a message.

#include "include/hetstage.h"
#include "base/text.hpp"

namespace hetstage::capi {

/// An error that the C API finds itself, or one that is kept for another thread to report.
struct Failure {
  hetstage_status status = HETSTAGE_OK;
  std::string message;
};

template <class... Part>
[[noreturn]] void refuse(hetstage_status status, const Part&... parts) {
  throw Failure{status, text(parts...)};
}

/// What a call is about. It fills this in as its arguments pass their checks.
struct Subject {
  const char* call;
  std::string name;
  std::int64_t step = -1;
  std::string box;
};

/// The exception in flight, with the subject before its message. Rethrows a thread's cancellation.
Failure caught(const Subject& subject);

/// Makes a failure this thread's last error.
hetstage_status report(Failure failure) noexcept;

/// Runs the body of an exported function, which returns a status, or nothing for HETSTAGE_OK.
template <class Body>
hetstage_status guarded(const char* call, const Body& body) {
  Subject subject{call};
  try {
    if constexpr (std::is_void_v<decltype(body(subject))>) {
      body(subject);
      return HETSTAGE_OK;
    } else {
      return body(subject);
    }
  } catch (...) {
    return report(caught(subject));
  }
}

}  // namespace hetstage::capi
