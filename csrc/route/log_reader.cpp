#include "route/log_reader.hpp"

#include <bit>

#include "wire/queue_rules.hpp"

namespace hetstage::route {

LogReader::LogReader(const Arena& arena, const wire::VariableRoute& variable,
                     const wire::RoutePart& part)
    : variable_(variable),
      variable_index_(part.variable),
      window_(variable.queues.at(part.index).reader.window),
      reader_(variable.queues.at(part.index).reader),
      cursor_(arena.at<Cursor>(part.cursor)),
      doorbell_(arena.doorbell()),
      position_(Position::of(cursor_.position.load().value())),
      released_(cursor_.released.load().value()),
      finder_(arena, variable, part),
      steps_(std::bit_ceil<std::size_t>(variable.logs.front().slots + 1)) {}

Outcome LogReader::next(std::span<LogReader* const> readers, Step after, Step& step) {
  for (LogReader* reader : readers) {
    const auto [last, state] = reader->position_;
    if (last != after || state == State::got || !reader->catch_up()) return Outcome::declined();
  }
  for (LogReader* reader : readers) {
    if (!reader->has_next_) reader->finder_.prefetch();
    prefetch_to_write(&reader->cursor_);
  }
  Outcome outcome;
  for (auto reader = readers.begin(); outcome.is_done() && reader != readers.end(); ++reader) {
    outcome = (*reader)->find_next();
  }
  if (outcome.is_done()) step = readers.front()->at(readers.front()->held_).step;
  const auto is_there = [&](LogReader* reader) { return reader->at(reader->held_).step == step; };
  if (outcome.is_done() && !std::ranges::all_of(readers, is_there)) return Outcome::declined();

  for (LogReader* reader : readers) {
    if (!reader->move_on()) return Outcome::declined();
    if (outcome.is_done()) reader->take_next();
    const auto position = outcome.is_done() ? Position{step, State::offered} : Position{after};
    if (!reader->set(position)) return Outcome::declined();
  }
  return outcome;
}

Outcome LogReader::get(const wire::Get& get, const wire::GetReply*& reply) {
  const LoggedStep* step = held(get.step);
  const bool is_new = !step;
  if (is_new) {
    if (!has_caught_up_ || get.step <= position_.step || position_.state == State::offered ||
        !queue_rules::is_due(reader_, get.step)) {
      return Outcome::declined();
    }
    if (const Outcome outcome = find_next(); !outcome.is_done()) {
      const bool is_absent = variable_.transactional && outcome.seen.value() >= get.step;
      return is_absent ? Outcome::declined() : outcome;
    }
    step = &at(held_);
  }
  if (step->step != get.step || !plan_.prepare(get, *step->tiling, variable_.type)) {
    return Outcome::declined();
  }
  reply = &plan_.deliver(step->offsets);
  if (!is_new) return {};
  take_next();
  return Outcome::done_if((window_ == 0 || keep_newest(window_)) && set({get.step, State::got}));
}

const LoggedStep* LogReader::held(Step step) {
  if (!catch_up()) return nullptr;
  for (auto index = held_; index > 0 && at(index - 1).step >= step; --index) {
    if (at(index - 1).step == step) return &at(index - 1);
  }
  return nullptr;
}

bool LogReader::release(Step step) {
  if (step <= released_) return step >= 0;
  if (!catch_up() || step > std::max(position_.step, held_ > 0 ? at(held_ - 1).step : -1) ||
      !cursor_.released.advance(step)) {
    return false;
  }
  for (released_ = step; held_ > 0 && at(0).step <= step; --held_, ++first_) at(0).tiling.reset();
  return true;
}

bool LogReader::catch_up() {
  while (!has_caught_up_ && (held_ > 0 ? at(held_ - 1).step : released_) < position_.step) {
    if (!find_next().is_done() || at(held_).step > position_.step) return false;
    take_next();
  }
  return has_caught_up_ = true;
}

Outcome LogReader::find_next() {
  if (has_next_) return {};
  if (held_ == steps_.size()) return Outcome::declined();
  const Outcome outcome = finder_.find(at(held_));
  has_next_ = outcome.is_done();
  return outcome;
}

void LogReader::take_next() {
  has_next_ = false;
  ++held_;
}

bool LogReader::set(Position position) {
  const Position old = std::exchange(position_, position);
  return old == position || cursor_.position.advance(
                                position.value(), old.step == position.step ? nullptr : &doorbell_);
}

bool LogReader::keep_newest(std::size_t count) {
  const auto step_at = [&](std::int64_t index) { return at(index).step; };
  const auto held =
      std::views::iota(std::int64_t{0}, std::int64_t(held_)) | std::views::transform(step_at);
  const Step last = queue_rules::last_outside_window(held, count);
  return last <= released_ || release(last);
}

bool LogReader::move_on() {
  if (position_.state != State::offered) return true;
  const auto kept = queue_rules::window_size(reader_) - 1;
  return kept == 0 ? release(position_.step) : keep_newest(kept);
}

}  // namespace hetstage::route
