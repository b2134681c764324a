#pragma once

#include <deque>

#include "route/log.hpp"
#include "wire/messages.hpp"

namespace hetstage::route {

/// Appends one rank's puts to its log of one variable, as far as the readers' queues allow.
///
/// A put is `reserve`, a copy to `place`, and `publish`. Until then, it has done nothing.
class LogWriter {
 public:
  /// Goes on after the entries that the log has, of which none may have been replaced yet.
  LogWriter(const Arena& arena, const wire::VariableRoute& variable, const wire::RoutePart& part);

  const wire::VariableRoute& variable() const { return variable_; }
  std::uint32_t variable_index() const { return variable_index_; }
  const Log& log() const { return log_; }

  Outcome reserve(const wire::Put& put, wire::TransactionId transaction);
  /// Null if no reader wants the step.
  std::byte* place() const { return is_wanted_ ? log_.elements(next_) : nullptr; }
  const Dims& extents() const { return extents_; }
  const Dims& strides() const { return strides_; }
  std::int64_t size_bytes() const { return size_bytes_; }
  /// Returns false if the route has been revoked.
  [[nodiscard]] bool publish(const wire::Put& put, std::int64_t time);
  /// Whether its pattern, if it has one, needs no more puts up to this step.
  bool has_put_through(Step step) const { return !variable_.pattern || step < expected_step(); }

 private:
  struct Queue {
    const wire::ReaderPlan& reader;
    std::vector<Cursor*> cursors;
    std::deque<Step> steps;  ///< Those that its slowest rank has not been seen to take.
  };

  Step expected_step() const;
  bool fits_pattern(const wire::Put& put) const;
  /// Returns false if there can be no such block.
  bool set_geometry(const wire::Put& put);
  Outcome await_queues(Step step);
  bool is_free(Step slots_step);
  void note(const Entry& entry);
  std::int64_t next_slot() const { return slot_ + 1 < log_.plan().slots ? slot_ + 1 : 0; }
  void prefetch_next_step() const;

  const wire::VariableRoute& variable_;
  const std::uint32_t variable_index_;
  const Log log_;
  Doorbell& doorbell_;
  std::vector<Queue> queues_;
  std::vector<Step> slot_steps_;
  Step released_ = -1;  ///< By all readers, when last looked at.
  Step floor_;

  std::int64_t count_ = 0;
  Entry last_;
  std::int64_t slot_ = -1;  ///< These three are of the last entry's step.
  std::int64_t step_puts_ = 0;
  std::int64_t step_bytes_ = 0;

  // Of the put that has been reserved. The geometry usually repeats.
  Entry next_;
  bool is_wanted_ = false;
  std::vector<std::int64_t> geometry_;
  Dims extents_;
  Dims strides_;
  std::int64_t size_bytes_ = -1;
  std::int64_t array_bytes_ = 0;
};

}  // namespace hetstage::route
