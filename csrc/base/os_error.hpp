#pragma once

// Errors for interfaces that report errno values, such as those of the storage libraries.

#include <stdexcept>
#include <string>
#include <system_error>

#include "base/text.hpp"

namespace hetstage {

/// An errno value and a complete message, to which std::system_error would append its own.
class OsError : public std::runtime_error {
 public:
  OsError(int code, const std::string& message) : std::runtime_error(message), code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

template <class... Parts>
[[noreturn]] void fail(int code, const Parts&... parts) {
  throw OsError(code, text(parts...));
}

/// A thread-safe `strerror`.
inline std::string reason(int code) { return std::generic_category().message(code); }

/// The errno value that describes an exception best.
inline int errno_of(const std::exception& error) {
  if (const auto* own = dynamic_cast<const OsError*>(&error)) return own->code();
  if (const auto* call = dynamic_cast<const std::system_error*>(&error))
    return call->code().value();
  return dynamic_cast<const std::bad_alloc*>(&error) ? ENOMEM : EIO;
}

}  // namespace hetstage
