#include "server/convert/converter.hpp"

#include "server/trace/stopwatch.hpp"

namespace hetstage::server {
namespace {

/// Workers share a conversion in parts of this size, and check for cancellation between them.
constexpr std::int64_t part_bytes = 8 << 20;

/// Cuts a box into parts of about `part_bytes`. Halving the longest side first would shorten the
/// runs on the fastest axis of the source or of the target, so those two are cut last.
std::vector<Box> cut(const Box& box, std::int64_t element_bytes, const Dims& from, const Dims& to) {
  std::vector<Box> parts{box};
  while (box.ndim() > 0 && parts.back().volume() * element_bytes > part_bytes) {
    const Dims shape = parts.back().shape();
    const auto appeal = [&](std::int64_t axis) {
      const bool fastest = axis == from[box.ndim() - 1] || axis == to[box.ndim() - 1];
      return shape[axis] < 2 ? 0 : fastest ? shape[axis] : shape[axis] * 256;
    };
    const auto axis = std::ranges::max(to, {}, appeal);
    if (shape[axis] < 2) break;
    std::vector<Box> halves;
    for (const Box& part : parts) {
      const auto middle = part.lo[axis] + (part.hi[axis] - part.lo[axis]) / 2;
      if (middle > part.lo[axis]) halves.emplace_back(part).hi[axis] = middle;
      halves.emplace_back(part).lo[axis] = middle;
    }
    parts = std::move(halves);
  }
  return parts;
}

/// All that the workers of one conversion share. Nothing in it changes but how far they are.
struct Conversion {
  BlockPart whole;
  ReplicaPtr replica;
  SpacePtr to;
  std::vector<Box> parts;
  std::atomic<std::size_t> next_part = 0;
  int workers_left = 0;  ///< Used in the loop only.
  Stopwatch stopwatch;
  std::mutex checking;
  bool is_checked = false;

  bool wanted() const { return replica->pending(); }

  void back() const {
    const auto& [segment, offset, size_bytes] = to->extent;
    for (std::int64_t done = 0; done < size_bytes && wanted(); done += pool::chunk_bytes) {
      segment->back(offset + done, std::min(pool::chunk_bytes, size_bytes - done));
    }
  }

  /// Throws SpillDamage.
  void check_source() {
    if (!whole.space->on_disk()) return;
    const std::lock_guard lock(checking);
    if (!is_checked && wanted()) whole.block->check(*whole.space, replica->layout.box);
    is_checked = true;
  }

  void run(const kernels::Backend& kernels) {
    for (std::size_t index; wanted() && (index = next_part++) < parts.size();) {
      const Hyperslab hyperslab = hyperslab_of(parts[index]);
      copy_part(kernels, {hyperslab, whole.block, nullptr, whole.space},
                whole.block->type.size_bytes, to->extent.data(), replica->layout, hyperslab);
    }
  }
};

}  // namespace

ReplicaPtr Converter::find(const Block& block, const Box& box, const Arrangement& as) {
  ReplicaPtr best;
  for (const auto& replica : block.replicas) {
    if (!replica->dropped() && replica->layout.serves(box, as) && !(best && best->ready()))
      best = replica;
  }
  return best;
}

ReplicaPtr Converter::start(const BlockPtr& block, const Box& box, const Arrangement& as,
                            std::set<std::string> prefetched_for) {
  const auto replica = std::make_shared<Replica>();
  replica->layout = {box, as, block->type.size_bytes};
  replica->prefetched_for = std::move(prefetched_for);
  const bool ahead = !replica->prefetched_for.empty();
  const SpacePtr space = store_.allocate_derived(replica, replica->layout.size_bytes, !ahead);
  if (!space) return nullptr;
  std::erase_if(block->replicas, [](const auto& old) { return !old->space; });
  block->replicas.push_front(replica);

  const auto conversion = std::make_shared<Conversion>(
      BlockPart{{}, block, nullptr, block->space}, replica, space,
      cut(box, block->type.size_bytes, block->layout.arrangement.order, as.order));
  conversion->workers_left = std::min<int>(context_.config.threads, conversion->parts.size());
  const auto id = reinterpret_cast<std::uintptr_t>(conversion.get());
  context_.mail.post(Converting{id, block->step_id, hyperslab_of(box), as, "", ahead});
  const auto done = [this, conversion, id](const Workers::Outcome& error) {
    if (!error.empty()) conversion->replica->drop();
    if (--conversion->workers_left > 0) return;
    context_.mail.post(Converted{id, conversion->to->size_bytes(), conversion->stopwatch.seconds(),
                                 conversion->wanted()});
    if (!conversion->wanted()) return;
    conversion->replica->state = DerivedData::State::ready;
    ++context_.memory.stats().reorgs;
  };
  for (int worker = conversion->workers_left; worker > 0; --worker) {
    const auto work = [this, conversion] {
      conversion->stopwatch.time([&] {
        conversion->check_source();
        conversion->back();
        conversion->run(context_.config.kernels);
      });
    };
    context_.workers.submit(ahead ? WorkKind::ahead : WorkKind::convert, work, done);
  }
  return replica;
}

}  // namespace hetstage::server
