#pragma once

// The errors of all storage libraries.

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

#include "base/text.hpp"

namespace hetstage::storage {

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

}  // namespace hetstage::storage
