#include "route/log_writer.hpp"

#include "pool/free_list.hpp"
#include "wire/queue_rules.hpp"

namespace hetstage::route {

LogWriter::LogWriter(const Arena& arena, const wire::VariableRoute& variable,
                     const wire::RoutePart& part)
    : variable_(variable),
      variable_index_(part.variable),
      log_(arena, variable, part.index),
      doorbell_(arena.doorbell()),
      slot_steps_(log_.plan().slots, -2),
      floor_(log_.floor().load().value()),
      geometry_(Geometry::words_per_axis * variable.ndim) {
  for (const auto& [reader, offsets] : variable.queues) {
    Queue& queue = queues_.emplace_back(Queue{reader});
    for (const auto offset : offsets) queue.cursors.push_back(&arena.at<Cursor>(offset));
  }
  const auto count =
      std::min(log_.head().load().value(), log_.plan().slots * log_.plan().puts_per_step);
  while (count_ < count && log_.is_intact(log_.entry(count_), count_)) note(log_.entry(count_));
  if (count_ != log_.head().load().value()) floor_ = max_step + 1;
}

Outcome LogWriter::reserve(const wire::Put& put, wire::TransactionId transaction) {
  const Step step = put.header.step;
  if (step < floor_ || step > max_step || !set_geometry(put)) return Outcome::declined();
  if (variable_.transactional ? transaction == 0 || step <= log_.closed().load().value()
                              : transaction != 0) {
    return Outcome::declined();
  }
  next_.step = step;
  next_.transaction = transaction;
  is_wanted_ = std::ranges::any_of(
      queues_, [&](const Queue& queue) { return queue_rules::is_due(queue.reader, step); });
  if (!is_wanted_) return Outcome::done_if(has_put_through(step));
  if (variable_.pattern && !fits_pattern(put)) return Outcome::declined();

  const wire::LogPlan& plan = log_.plan();
  const bool begins_step = step != last_.step;
  const auto slot = begins_step ? next_slot() : slot_;
  const auto slot_start = plan.data + slot * plan.slot_bytes;
  const auto puts = begins_step ? 1 : step_puts_ + 1;
  const auto offset =
      begins_step
          ? slot_start
          : pool::round_up(last_.offset + last_.size_bytes + last_.attrs_bytes, block_alignment);
  if ((!begins_step && last_.is_last) || puts > plan.puts_per_step ||
      offset + size_bytes_ + std::ssize(put.attrs) > slot_start + plan.slot_bytes) {
    return Outcome::declined();
  }
  if (begins_step) {
    if (plan.stride > 0 && count_ > 0 && step != last_.step + plan.stride)
      return Outcome::declined();
    if (const Outcome outcome = await_queues(step); !outcome.is_done()) return outcome;
    if (!is_free(slot_steps_[slot])) return Outcome::declined();
  }
  prefetch_to_write(&log_.head());
  next_.steps_before = count_ == 0 ? 0 : last_.steps_before + begins_step;
  next_.bytes_before = last_.bytes_before + last_.size_bytes;
  next_.offset = offset;
  next_.size_bytes = size_bytes_;
  next_.attrs_bytes = static_cast<std::int32_t>(put.attrs.size());
  const bool fills_array =
      !variable_.pattern && size_bytes_ + (begins_step ? 0 : step_bytes_) >= array_bytes_;
  next_.is_last = !variable_.transactional && (puts == plan.puts_per_step || fills_array);
  return {};
}

bool LogWriter::publish(const wire::Put& put, std::int64_t time) {
  if (!is_wanted_) return log_.floor().advance(floor_ = next_.step);
  std::ranges::copy(put.attrs, reinterpret_cast<char*>(place() + size_bytes_));
  next_.time = time;
  next_.index = count_;
  next_.check = next_.compute_check();
  log_.write(count_, next_, geometry_);
  if (!log_.head().advance(count_ + 1, next_.is_last ? &doorbell_ : nullptr)) return false;
  note(next_);
  if (step_puts_ == 1) prefetch_next_step();
  return true;
}

Step LogWriter::expected_step() const {
  const auto puts = log_.plan().puts_per_step;
  return puts == 0 ? max_step + 1 : variable_.pattern->step(count_ / puts);
}

bool LogWriter::fits_pattern(const wire::Put& put) const {
  const wire::LogPlan& plan = log_.plan();
  return put.header.step == expected_step() && *put.header.shape == variable_.pattern->shape &&
         put.box == plan.boxes[count_ % plan.puts_per_step] &&
         std::ssize(put.attrs) <= plan.attrs_bytes;
}

void LogWriter::prefetch_next_step() const {
  const wire::LogPlan& plan = log_.plan();
  log_.prefetch_entry(count_, true);
  prefetch_to_write(log_.elements({.offset = plan.data + next_slot() * plan.slot_bytes}),
                    plan.slot_bytes);
}

bool LogWriter::set_geometry(const wire::Put& put) {
  const auto& [name, step, type, shape] = put.header;
  if (!shape || type != variable_.type) return false;
  bool is_same = size_bytes_ >= 0;
  auto word = geometry_.begin();
  for (const Dims* dims : {&*shape, &put.box.lo, &put.box.hi, &put.order}) {
    if (dims->size() != variable_.ndim) return size_bytes_ = -1, false;
    for (const auto value : *dims) is_same &= std::exchange(*word++, value) == value;
  }
  if (is_same) return true;
  if (!Geometry::parse(geometry_, type.size_bytes)) return size_bytes_ = -1, false;
  extents_ = put.box.shape();
  strides_ = dense_strides(extents_, put.order, type.size_bytes);
  size_bytes_ = product(extents_) * type.size_bytes;
  array_bytes_ = product(*shape) * type.size_bytes;
  return true;
}

Outcome LogWriter::await_queues(Step step) {
  for (std::uint32_t index = 0; index < queues_.size(); ++index) {
    auto& [reader, cursors, steps] = queues_[index];
    if (!queue_rules::is_due(reader, step) || !queue_rules::is_full(reader, std::ssize(steps)))
      continue;
    Cursor* slowest = nullptr;
    Watermark::Sample seen;
    for (Cursor* cursor : cursors) {
      const auto sample = cursor->position.load();
      if (!slowest || sample.value() < seen.value())
        std::tie(slowest, seen) = std::pair(cursor, sample);
    }
    const Step reached = Position::of(seen.value()).step;
    while (!steps.empty() && steps.front() <= reached) steps.pop_front();
    if (queue_rules::is_full(reader, std::ssize(steps))) {
      return Outcome::blocked(slowest->position, seen, variable_index_, index);
    }
  }
  return {};
}

// The newest step that readers have released stays, to compare late puts with.
bool LogWriter::is_free(Step slots_step) {
  if (slots_step < released_) return true;
  released_ = max_step;
  for (const Queue& queue : queues_) {
    for (const Cursor* cursor : queue.cursors) {
      released_ = std::min(released_, cursor->released.load().value());
    }
  }
  return slots_step < released_;
}

void LogWriter::note(const Entry& entry) {
  if (entry.step != last_.step) {
    slot_ = next_slot();
    slot_steps_[slot_] = entry.step;
    floor_ = std::max(floor_, entry.step);
    step_puts_ = step_bytes_ = 0;
    for (Queue& queue : queues_) {
      if (queue_rules::is_due(queue.reader, entry.step)) queue.steps.push_back(entry.step);
    }
  }
  ++count_;
  ++step_puts_;
  step_bytes_ += entry.size_bytes;
  last_ = entry;
}

}  // namespace hetstage::route
