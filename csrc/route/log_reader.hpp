#pragma once

#include "route/step_finder.hpp"

namespace hetstage::route {

/// One rank's reading of one variable: the steps that it holds, and its cursor. It takes every step
/// that is due to it, in order, and releases them by the rules of `steps` and `window`.
class LogReader {
 public:
  LogReader(const Arena& arena, const wire::VariableRoute& variable, const wire::RoutePart& part);

  const wire::VariableRoute& variable() const { return variable_; }
  std::uint32_t variable_index() const { return variable_index_; }

  /// Moves these readers on from the step `after`, to the next that they all have.
  static Outcome next(std::span<LogReader* const> readers, Step after, Step& step);

  /// Finds the elements, which stay until the step is released or the route is revoked.
  Outcome get(const wire::Get& get, const wire::GetReply*& reply);
  /// Of the last get.
  const GetPlan& plan() const { return plan_; }
  /// To be asked after a copy, which is void if so.
  bool is_revoked() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return cursor_.position.load().is_frozen();
  }

  /// Null unless it has taken the step, and holds it.
  const LoggedStep* held(Step step);
  /// Returns false if only the server can.
  [[nodiscard]] bool release(Step step);

  /// See StepFinder.
  bool is_overdue(std::optional<Step> step, const Selection& selection) {
    return finder_.is_overdue(step, selection);
  }

 private:
  using State = Position::State;

  /// The steps that it holds, oldest first, and after them the next.
  LoggedStep& at(std::size_t index) { return steps_[(first_ + index) & (steps_.size() - 1)]; }
  /// Finds the steps that it had taken before the route began.
  bool catch_up();
  Outcome find_next();
  void take_next();
  bool set(Position position);
  /// Releases all but the newest `count`, if it holds so many.
  bool keep_newest(std::size_t count);
  bool move_on();

  const wire::VariableRoute& variable_;
  const std::uint32_t variable_index_;
  const std::size_t window_;
  const wire::ReaderPlan& reader_;
  Cursor& cursor_;
  Doorbell& doorbell_;
  Position position_;
  Step released_;
  StepFinder finder_;
  GetPlan plan_;

  std::vector<LoggedStep> steps_;  ///< A ring.
  std::size_t first_ = 0;
  std::size_t held_ = 0;
  bool has_next_ = false;
  bool has_caught_up_ = false;
};

}  // namespace hetstage::route
