#pragma once

#include "route/call_log.hpp"
#include "route/log_reader.hpp"
#include "route/log_writer.hpp"

namespace hetstage::route {

/// One rank's end of a route: its grant to write some variables, or its subscription to some. For
/// one thread at a time. It never waits; see Outcome.
class Role {
 public:
  /// `reply` has a role. Throws std::system_error if the arena cannot be mapped.
  Role(wire::Reroute reply, const Descriptor& file);
  Role(const Role&) = delete;

  const wire::RoutePlan& plan() const { return plan_; }
  const Arena& arena() const { return arena_; }

  /// Publishes the puts of a `stage.step`. Returns false if only the server can.
  [[nodiscard]] bool close_step(const wire::EndStep& end);
  /// None if only the server can.
  std::optional<wire::Description> describe(const LogReader& reader, const LoggedStep& step) const;

 private:
  const wire::RoutePlan plan_;
  const bool closes_all_;
  const Arena arena_;

 public:
  CallLog calls;
  std::deque<LogWriter> writers;  ///< One of these two is empty.
  std::deque<LogReader> readers;
};

}  // namespace hetstage::route
