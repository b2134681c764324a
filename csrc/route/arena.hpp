#pragma once

#include <span>

#include "pool/segment.hpp"
#include "route/doorbell.hpp"
#include "wire/routes.hpp"

namespace hetstage::route {

/// What two processes write is kept this far apart, as CPUs fetch cache lines in pairs.
inline constexpr std::int64_t line_bytes = 128;

/// A route's shared memory on one server: a line for the doorbell, logs and cursors, and after them
/// the elements.
///
/// It is a file of its own and no part of the pool. So the server can take the elements' memory
/// back at once, even from a client that is stopped in the middle of a copy.
class Arena {
 public:
  /// A new one, with all its memory. Throws std::system_error.
  static Descriptor create(const wire::RoutePlan& plan);

  /// Throws std::system_error.
  Arena(const Descriptor& file, const wire::RoutePlan& plan, bool writes_elements);

  template <class T = std::byte>
  T& at(std::int64_t offset) const {
    return *reinterpret_cast<T*>(mapping_.data() + offset);
  }
  std::int64_t offset_of(const void* object) const {
    return static_cast<const std::byte*>(object) - mapping_.data();
  }

  /// This mapping's.
  Doorbell& doorbell() const { return doorbell_; }

  /// Frees the memory of the elements, which then read as zeros.
  void discard_elements();

 private:
  pool::Mapping mapping_;
  std::span<std::byte> elements_;
  mutable Doorbell doorbell_{at<std::atomic<bool>>(0)};
};

}  // namespace hetstage::route
