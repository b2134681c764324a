#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace hetstage {

/// The kinds of failure that a caller can tell apart. The values travel on the wire.
enum class ErrorCode : std::uint8_t {
  invalid,        ///< A bad argument.
  bad_index,      ///< A box that NumPy would refuse with IndexError.
  timeout,        ///< The caller's time ran out.
  missing,        ///< Never written, a hole, or already released.
  peer_failed,    ///< The process that would have provided it has failed.
  full,           ///< No room in memory or on disk, and nobody can make any.
  unavailable,    ///< No service, or no longer.
  workflow,       ///< The call contradicts the workflow.
  plugin,         ///< A plugin raised.
  server_failed,  ///< A server has died or cannot be reached, and the service with it.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace hetstage
