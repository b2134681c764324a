#pragma once

// Exceptions end here: outside, an error is a status and a message.

#include "client/frontend/arguments.hpp"
#include "include/hetstage.h"

namespace hetstage::capi {

using namespace client;

/// An error whose status only C has, or one that is about to be reported.
struct Failure {
  hetstage_status status = HETSTAGE_OK;
  std::string message;
};

/// What a call is about, for its error message. It fills this in as its arguments pass their
/// checks. It only points to them, so a call that succeeds formats nothing.
struct Subject {
  const char* call;
  std::string_view name;
  std::span<const char* const> names;  ///< In place of `name`.
  std::int64_t step = -1;
  std::string detail;  ///< Whatever follows, such as " box [0:4]".

  /// All but the call, such as " 'u' step 3 box [0:4]".
  std::string describe() const;
  /// A copy that can outlast the arguments.
  Subject detached() const { return {.call = call, .detail = describe()}; }
  void set_box(const std::string& box) { detail = box.empty() ? box : " box " + box; }
};

/// Runs `body`, and gives the subject its box only if that throws.
template <class BoxText, class Body>
void with_box(Subject& subject, const BoxText& box_text, const Body& body) {
  try {
    body();
  } catch (...) {
    subject.set_box(box_text());
    throw;
  }
}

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
