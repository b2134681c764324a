#include "route/step_finder.hpp"

#include "wire/queue_rules.hpp"

namespace hetstage::route {

StepFinder::StepFinder(const Arena& arena, const wire::VariableRoute& variable,
                       const wire::RoutePart& part)
    : variable_(variable),
      variable_index_(part.variable),
      reader_(variable.queues.at(part.index).reader),
      bounds_(part.bounds) {
  for (std::size_t index = 0; index < variable.logs.size(); ++index) {
    sources_.push_back({Log(arena, variable, index), part.first_entries.at(index)});
  }
}

bool StepFinder::Source::has(std::int64_t index) {
  if (index >= head.value()) {
    log.prefetch_entry(index, false);
    head = log.head().load();
  }
  return index < head.value();
}

void StepFinder::prefetch() const {
  for (const Source& source : sources_) {
    if (source.next >= source.head.value()) prefetch_to_read(&source.log.head());
    source.log.prefetch_entry(source.next, false);
  }
}

Outcome StepFinder::find(LoggedStep& found) {
  found.step = max_step + 1;
  Outcome outcome = variable_.transactional ? choose_closed(found.step) : choose_plain(found.step);
  if (!outcome.is_done()) return outcome;
  if (found.step <= last_ || found.step > max_step) return Outcome::declined();
  if (outcome = collect(found); !outcome.is_done()) return outcome;
  // The server counts steps by this log.
  const Source& counted = variable_.pattern ? sources_.back() : sources_.front();
  if (counted.end == counted.next || !set_tiling(found)) return Outcome::declined();
  for (Source& source : sources_) source.next = source.end;
  last_ = found.step;
  return {};
}

std::optional<Step> StepFinder::peek(Source& source) {
  for (; source.has(source.next); ++source.next) {
    const Entry entry = source.log.entry(source.next);
    if (queue_rules::is_due(reader_, entry.step)) return entry.step;
    if (!source.log.is_intact(entry, source.next)) return last_;  // For which `find` declines.
  }
  return std::nullopt;
}

// The logs are read after the watermarks, so they have all puts of the steps that those close.
Outcome StepFinder::choose_closed(Step& step) {
  Watermark* slowest = nullptr;
  Watermark::Sample closed;
  for (const Source& source : sources_) {
    const auto sample = source.log.closed().load();
    if (!slowest || sample.value() < closed.value()) {
      std::tie(slowest, closed) = std::pair(&source.log.closed(), sample);
    }
  }
  for (Source& source : sources_) step = std::min(step, peek(source).value_or(step));
  return step <= closed.value() ? Outcome{} : Outcome::blocked(*slowest, closed, variable_index_);
}

Outcome StepFinder::choose_plain(Step& step) {
  for (Source& source : sources_) {
    const auto next = peek(source);
    if (!next) return Outcome::blocked(source.log.head(), source.head, variable_index_);
    step = std::min(step, *next);
  }
  return {};
}

Outcome StepFinder::collect(LoggedStep& found) {
  geometries_.clear();
  sizes_.clear();
  found.offsets.clear();
  found.attrs = {};
  for (Source& source : sources_) {
    bool is_sealed = false;
    for (source.end = source.next; !is_sealed && source.has(source.end); ++source.end) {
      const Entry entry = source.log.entry(source.end);
      if (!source.log.is_intact(entry, source.end)) return Outcome::declined();
      is_sealed = entry.is_last || entry.step != found.step;
      if (entry.step != found.step) break;
      // Only the server can merge attrs, and check that their labels agree.
      if (const auto attrs = source.log.attrs(entry); !attrs.empty()) {
        if (!found.attrs.empty() && attrs != found.attrs) return Outcome::declined();
        found.attrs = attrs;
      }
      if (!is_needed(entry, source.log.geometry(source.end))) continue;
      // Of many blocks, a get usually needs few.
      if (sources_.size() == 1) prefetch_to_read(source.log.elements(entry), entry.size_bytes);
      for (const auto word : source.log.geometry(source.end)) geometries_.push_back(word);
      sizes_.push_back(entry.size_bytes);
      found.offsets.push_back(entry.offset);
    }
    if (!is_sealed && !variable_.transactional) {
      return Outcome::blocked(source.log.head(), source.head, variable_index_);
    }
  }
  return {};
}

bool StepFinder::is_needed(const Entry& entry, std::span<const std::int64_t> geometry) const {
  if (!variable_.pattern) return true;
  if (!bounds_ || entry.size_bytes == 0) return false;
  const std::size_t ndim = variable_.ndim;
  for (std::size_t axis = 0; axis < ndim; ++axis) {
    if (geometry[ndim + axis] >= bounds_->hi[axis] ||
        geometry[2 * ndim + axis] <= bounds_->lo[axis])
      return false;
  }
  return true;
}

bool StepFinder::set_tiling(LoggedStep& found) {
  found.tiling.reset();
  if (!tiling_ || tiling_->blocks.size() != sizes_.size() || tiling_->words != geometries_) {
    if (spare_.use_count() != 1) spare_ = std::make_shared<Tiling>();
    if (!spare_->assign(geometries_, sizes_.size(), variable_)) return false;
    spare_->serial = tiling_ ? tiling_->serial + 1 : 1;
    std::swap(tiling_, spare_);
  }
  found.tiling = tiling_;
  return std::ranges::equal(sizes_, tiling_->blocks, {}, {}, &Tiling::Block::size_bytes);
}

bool StepFinder::is_overdue(std::optional<Step> step, const Selection& selection) {
  // The puts of an incomplete step do not show here.
  if (variable_.pattern) return step || variable_.pattern->has_empty_puts;
  Step first = max_step + 1;
  for (Source& source : sources_) first = std::min(first, peek(source).value_or(first));
  const auto is_past = [&](const Source& source) {
    return source.log.floor().load().value() > step;
  };
  if (step && (first <= max_step ? first != step : std::ranges::all_of(sources_, is_past)))
    return true;
  if (variable_.transactional || first > max_step) return false;

  std::optional<Region> region;
  std::int64_t covered = 0;
  for (Source& source : sources_) {
    const Log& log = source.log;
    for (auto index = source.next; source.has(index) && log.entry(index).step == first; ++index) {
      const auto geometry = Geometry::parse(log.geometry(index), variable_.type.size_bytes);
      if (!geometry || !log.is_intact(log.entry(index), index)) return true;
      try {
        if (!region) region = resolve(selection, geometry->shape);
      } catch (const std::logic_error&) {
        return true;
      }
      for (const Hyperslab& window : region->windows) {
        if (const auto part = window.within(geometry->box)) covered += part->volume();
      }
    }
  }
  return region && covered >= region->whole.volume();
}

}  // namespace hetstage::route
