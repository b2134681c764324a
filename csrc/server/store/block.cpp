#include "server/store/block.hpp"

namespace hetstage::server {

void check_block(const wire::StepHeader& header, const Box& box, const Dims& order) {
  const auto refuse = [](const auto&... cause) { throw Error(ErrorCode::invalid, text(cause...)); };
  const auto& [name, step, type, shape] = header;
  const auto inside_record = [&](const wire::FieldSpan& field) {
    return field.offset_bytes >= 0 && field.size_bytes >= 0 &&
           field.size_bytes <= header.type.size_bytes - field.offset_bytes;
  };
  if (type.size_bytes < 1 || !std::ranges::all_of(type.members, inside_record)) {
    refuse("dtype ", type.text, " has no size, or fields outside it. Use another dtype.");
  }
  if (box.hi.size() != box.ndim() || !is_order(order, box.ndim()) ||
      (shape && shape->size() != box.ndim())) {
    refuse("the box, the shape and the layout differ in their number of axes.");
  }
  if (!fits(box.lo) || !fits(box.hi) || !fits(box.shape(), type.size_bytes) ||
      !fits(shape.value_or(box.hi), type.size_bytes)) {
    refuse("an extent is negative, or the array has more than 2**60 bytes.");
  }
  if (shape && !Box::whole(*shape).contains(box)) {
    refuse("the box ", to_string(box), " is not inside the shape ", to_string(*shape), ".");
  }
}

BoxLayout::BoxLayout(const Box& box, Arrangement as, std::int64_t element_bytes)
    : box(box), arrangement(std::move(as)) {
  const auto add = [&](std::int64_t item_bytes) {
    const auto offset = pool::round_up(size_bytes, 64);
    arrays.push_back({box, dense_strides(box.shape(), arrangement.order, item_bytes), offset});
    size_bytes = offset + box.volume() * item_bytes;
  };
  for (const auto& field : arrangement.fields) add(field.size_bytes);
  if (arrays.empty()) add(element_bytes);
}

bool BoxLayout::has(const Arrangement& as) const {
  const auto is_here = [&](const auto& field) {
    return std::ranges::count(arrangement.fields, field) > 0;
  };
  return !split() || (!as.fields.empty() && std::ranges::all_of(as.fields, is_here));
}

bool BoxLayout::serves(const Box& wanted, const Arrangement& as) const {
  return split() != as.fields.empty() && has(as) && box.contains(wanted) &&
         (arrangement.order == as.order || same_order(wanted.shape(), arrangement.order, as.order));
}

const DenseArray& BoxLayout::array(const wire::FieldSpan& field) const {
  return arrays.at(std::ranges::find(arrangement.fields, field) - arrangement.fields.begin());
}

void DerivedData::drop() {
  state = State::dropped;
  if (space) space->orphan();
  space.reset();
}

std::int64_t BlockMetadata::heap_bytes() const {
  const int dims_count = 6;  // In the layout and its array.
  return server::heap_bytes(type) + allocation_bytes(sizeof(DenseArray)) +
         dims_count * server::heap_bytes(layout.box.lo);
}

void Block::check(const Space& on_disk, const Box& elements) const {
  const DenseArray& array = layout.arrays[0];
  const Dims& order = layout.arrangement.order;
  const Dims count = elements.shape();
  std::int64_t checked_end = 0;
  // Iterates over axes whose stride exceeds a checksum's span; the rest is checked as one range.
  const auto walk = [&](const auto& again, std::size_t depth, std::int64_t first) -> void {
    if (depth < order.size() && array.strides[order[depth]] > checked_bytes) {
      for (std::int64_t index = 0; index < count[order[depth]]; ++index) {
        again(again, depth + 1, first + index * array.strides[order[depth]]);
      }
      return;
    }
    auto end = first + type.size_bytes;
    for (; depth < order.size(); ++depth) {
      end += (count[order[depth]] - 1) * array.strides[order[depth]];
    }
    on_disk.check(std::max(first, checked_end), end);
    checked_end = pool::round_up(end, checked_bytes);
  };
  walk(walk, 0, array.offset_of(hyperslab_of(elements)));
}

void BlockPart::choose() {
  if (!block || on_gpu()) return;
  if (replica && !replica->ready()) replica.reset();
  space = replica ? replica->space : block->space;
}

void copy_part(const kernels::Backend& kernels, const BlockPart& part, std::int64_t element_bytes,
               std::byte* out, const BoxLayout& layout, const Hyperslab& at) {
  const BoxLayout& from = part.layout();
  const kernels::Options options{.reuse_distance_bytes =
                                     static_cast<std::size_t>(layout.size_bytes)};
  const auto target = [&](const DenseArray& array) {
    return kernels::Target{out + array.offset_of(at), array.strides};
  };
  if (!layout.split()) {
    return kernels.copy(target(layout.arrays[0]), part.source(from.arrays[0]), at.count,
                        element_bytes, options);
  }
  std::vector<kernels::Field<kernels::Target>> fields;
  for (const auto& field : layout.arrangement.fields) {
    const kernels::Target to = target(layout.arrays[fields.size()]);
    fields.push_back({std::size_t(field.offset_bytes), std::size_t(field.size_bytes), to});
    if (from.split())
      kernels.copy(to, part.source(from.array(field)), at.count, field.size_bytes, options);
  }
  if (!from.split()) {
    kernels.split_fields(fields, part.source(from.arrays[0]), at.count, element_bytes, options);
  }
}

void gather(std::byte* out, const Region& region, std::int64_t element_bytes,
            const std::vector<BlockPart>& parts) {
  const Dims& count = region.whole.count;
  const Dims strides = dense_strides(count, c_order(count.size()), element_bytes);
  for (const BlockPart& part : parts) {
    kernels::copy({out + dot(part.hyperslab.at, strides), strides},
                  part.source(part.layout().arrays[0]), part.hyperslab.count, element_bytes);
  }
}

}  // namespace hetstage::server
