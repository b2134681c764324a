#include "server/routes/mirror_log.hpp"

#include "kernels/copy.hpp"
#include "pool/free_list.hpp"
#include "wire/queue_rules.hpp"

namespace hetstage::server {
namespace {

bool is_due(const wire::VariableRoute& variable, const routing::Feed& feed, std::int64_t index) {
  return std::ranges::any_of(feed.queues, [&](std::uint32_t queue) {
    return queue_rules::is_due(variable.queues[queue].reader, variable.pattern->step(index));
  });
}

std::int64_t size_bytes_of(const routing::Cut& cut, const wire::ElementType& type) {
  return cut.box ? cut.box->volume() * type.size_bytes : 0;
}

/// Appends the elements of `part`, densely and in the block's order.
void append_part(std::string& bytes, const std::byte* elements, const route::Geometry& block,
                 const Box& part, std::int64_t element_bytes) {
  const Dims extents = part.shape();
  const auto size_bytes = product(extents) * element_bytes;
  if (part == block.box)
    return void(bytes.append(reinterpret_cast<const char*>(elements), size_bytes));
  const Dims strides = dense_strides(block.box.shape(), block.order, element_bytes);
  bytes.resize(bytes.size() + size_bytes);
  kernels::copy({reinterpret_cast<std::byte*>(&bytes[bytes.size() - size_bytes]),
                 dense_strides(extents, block.order, element_bytes)},
                {elements + dot(part.lo, strides) - dot(block.box.lo, strides), strides}, extents,
                element_bytes);
}

}  // namespace

std::int64_t mirrored_bytes(const routing::Cut& cut, const wire::ElementType& type) {
  return pool::round_up(size_bytes_of(cut, type) + cut.attrs_bytes, route::block_alignment);
}

std::optional<std::int64_t> export_step(const LocalRoute& route, std::uint32_t variable,
                                        const routing::Feed& feed, std::int64_t index,
                                        std::string& bytes) {
  const wire::VariableRoute& plan = route.plan.variables[variable];
  const auto element_bytes = plan.type.size_bytes;
  wire::encode(bytes, variable);
  std::int64_t sent_bytes = 0;
  if (!is_due(plan, feed, index)) return sent_bytes;
  std::array<std::int64_t, route::Geometry::words_per_axis * max_dims> words;
  for (const routing::Cut& cut : feed.cuts) {
    const route::Log log = route.log(variable, cut.log);
    const auto at = index * log.plan().puts_per_step + cut.put;
    const route::Entry entry = log.entry(at);
    const auto block = route::Geometry::parse(
        {words.begin(), std::ranges::copy(log.geometry(at), words.begin()).out}, element_bytes);
    if (!log.is_intact(entry, at) || !block || block->box != log.plan().boxes[cut.put] ||
        block->box.volume() * element_bytes != entry.size_bytes ||
        entry.attrs_bytes > cut.attrs_bytes) {
      return std::nullopt;
    }
    wire::encode(bytes, block->order);
    wire::encode(bytes, entry.attrs_bytes);
    if (cut.box) append_part(bytes, log.elements(entry), *block, *cut.box, element_bytes);
    bytes += log.attrs(entry);
    sent_bytes += size_bytes_of(cut, plan.type);
  }
  return sent_bytes;
}

MirrorLog::MirrorLog(const LocalRoute& route, std::uint32_t variable)
    : variable_(route.plan.variables[variable]),
      pattern_(*variable_.pattern),
      log_(route.log(variable, variable_.logs.size() - 1)),
      no_box_(Box::whole(Dims(variable_.ndim))),
      c_order_(c_order(variable_.ndim)) {
  std::int64_t entries = 0, offset = 0;
  for (const routing::Feed& feed : route.variables[variable].imports) {
    imports_.emplace(feed.peer, Import{feed, entries, offset});
    entries += std::ssize(feed.cuts);
    for (const routing::Cut& cut : feed.cuts) offset += mirrored_bytes(cut, variable_.type);
  }
  std::ignore = log_.closed().advance(-1);
}

void MirrorLog::import_step(NodeId from, std::string_view& bytes) {
  Import& import = imports_.at(from);
  const auto index = import.steps++;
  const bool has_contents = is_due(variable_, import.feed, index);
  auto number = import.first_entry;
  auto offset = import.offset;
  for (const routing::Cut& cut : import.feed.cuts) {
    route::Entry entry = entry_of(index, number++, offset);
    offset += mirrored_bytes(cut, variable_.type);
    if (!has_contents) {
      write(entry, no_box_, c_order_);
      continue;
    }
    const auto order = wire::decode<Dims>(bytes);
    wire::decode(bytes, entry.attrs_bytes);
    if (order.size() != variable_.ndim || entry.attrs_bytes < 0 ||
        entry.attrs_bytes > cut.attrs_bytes) {
      wire::throw_malformed();
    }
    entry.size_bytes = size_bytes_of(cut, variable_.type);
    const auto contents = wire::take(bytes, entry.size_bytes + entry.attrs_bytes);
    contents.copy(reinterpret_cast<char*>(log_.elements(entry)), contents.size());
    write(entry, cut.box ? *cut.box : no_box_, order);
  }
  publish();
}

void MirrorLog::set_complete(Step step) {
  complete_ = pattern_.count_through(step);
  publish();
}

route::Entry MirrorLog::entry_of(std::int64_t index, std::int64_t number,
                                 std::int64_t offset) const {
  const wire::LogPlan& plan = log_.plan();
  return {.step = pattern_.step(index),
          .offset = plan.data + index % plan.slots * plan.slot_bytes + offset,
          .is_last = number + 1 == plan.puts_per_step,
          .index = index * plan.puts_per_step + number};
}

void MirrorLog::write(route::Entry entry, const Box& box, const Dims& order) {
  geometry_.clear();
  for (const Dims* dims : {&pattern_.shape, &box.lo, &box.hi, &order})
    geometry_.insert(geometry_.end(), dims->begin(), dims->end());
  entry.check = entry.compute_check();
  log_.write(entry.index, entry, geometry_);
}

void MirrorLog::publish() {
  auto steps = complete_;
  for (auto next = imports_.begin(); next != imports_.end() && steps > published_; ++next)
    steps = std::min(steps, next->second.steps);
  if (steps <= published_) return;
  const auto puts = log_.plan().puts_per_step;
  for (; published_ < steps; ++published_)
    write(entry_of(published_, puts - 1, 0), no_box_, c_order_);
  // Only a stray write can have frozen them, and the readers then ask the server.
  std::ignore =
      log_.head().advance(steps * puts) && log_.closed().advance(pattern_.step(steps - 1));
}

}  // namespace hetstage::server
