#pragma once

// A guard's connection to the launcher. src/hetstage/workflow/launch/guard_link.py is the other
// end.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "guard/fields.hpp"

namespace hetstage::guard {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
inline constexpr Deadline never = Deadline::max();

/// As `poll` takes it.
int timeout_ms(Deadline deadline);

enum class Kind : std::uint8_t { hello, spec, output, result, heartbeat, started, signal };

struct Message {
  Kind kind;
  Fields fields;
};

/// Over TCP it sends a heartbeat: the launcher misses that if this host falls silent, and the link
/// closes if the launcher's host does not acknowledge it.
class Link {
 public:
  /// `address` is `@` and the name of an abstract socket, or else a private file that says how to
  /// reach the launcher over TCP. Throws if it cannot be reached.
  explicit Link(const std::string& address);

  /// Returns the spec of the program to start, if the launcher sends one.
  std::optional<Fields> handshake(const Fields& hello);

  int fd() const { return socket_.get(); }
  /// Waits for as long as the launcher's host answers. `receive` notices a launcher that has gone.
  void send(Kind kind, std::string_view body);
  /// Reads once, for `next`. False at the end of the stream.
  bool receive();
  std::optional<Message> next();
  /// Sends the heartbeat if it is due, and returns when the next is.
  Deadline heartbeat();

 private:
  void connect_locally(const std::string& name);
  void connect_by_tcp();
  bool is_beat_due();
  void close_if_unacknowledged();

  Descriptor socket_;
  Fields contact_;
  std::string received_;
  std::chrono::milliseconds beat_period_{};
  Deadline next_beat_ = never;
  int missed_beats_ = 0;
};

}  // namespace hetstage::guard
