#pragma once

#include "route/arena.hpp"
#include "route/watermark.hpp"

namespace hetstage::route {

/// Later steps go through the server.
inline constexpr Step max_step = Watermark::max_value / 4 - 1;

/// The last step that a reader rank has taken, and how.
struct Position {
  enum class State : std::uint8_t {
    passed,   ///< It has moved on from it in `steps`, or has taken none.
    offered,  ///< It is at it in `steps`.
    got,      ///< By a get outside `steps`.
  };

  Step step = -1;
  State state = State::passed;

  static Position of(std::int64_t value) { return {value >> 2, State(value & 3)}; }
  std::int64_t value() const { return step * 4 + static_cast<int>(state); }
  bool operator==(const Position&) const = default;
};

/// How far one rank has read one variable. Writers' queues count from `position`, and their slots
/// are free below `released`.
struct alignas(line_bytes) Cursor {
  Watermark position;
  Watermark released;
};

}  // namespace hetstage::route
