#include "client/frontend/block.hpp"

#include "client/frontend/arguments.hpp"
#include "client/frontend/attrs.hpp"
#include "geometry/decompose.hpp"

namespace hetstage::client {
namespace {

using ItemKind = IndexItem::Kind;
using Span = std::pair<std::int64_t, std::int64_t>;

/// The positions that an item of a box names, on an axis of this extent.
Span span_within(const IndexItem& item, std::int64_t extent) {
  const auto from_start = [&](std::int64_t index) { return index < 0 ? index + extent : index; };
  const auto start = from_start(item.start.value_or(0));
  if (item.kind == ItemKind::slice) {
    const auto first = std::clamp<std::int64_t>(start, 0, extent);
    return {first, std::clamp(from_start(item.stop.value_or(extent)), first, extent)};
  }
  if (start >= 0 && start < extent) return {start, start + 1};
  refuse(BadArgument::bounds, "index ", *item.start, " is out of bounds for an axis of size ",
         extent, ".");
}

/// Likewise where the extent is unknown. An open slice has the block's `length`, or -1 for none.
Span span_without_shape(const IndexItem& item, std::int64_t length) {
  const auto start = item.start.value_or(0);
  const auto stop = item.stop.value_or(start + length);
  if (start >= 0 && start <= stop && stop <= max_extent) return {start, stop};
  refuse(BadArgument::bounds,
         "without `shape`, a box needs bounds from 0 upwards on each axis. Give the shape.");
}

/// Arrays of fields make records without padding.
wire::ElementType packed_record(const std::vector<Array::Field>& fields) {
  std::vector<Dtype::Member> members;
  std::int64_t size_bytes = 0;
  for (const auto& [name, elements] : fields) {
    members.push_back({name, *elements.dtype, size_bytes});
    size_bytes += elements.dtype->size_bytes();
  }
  return Dtype::record(members, size_bytes).type();
}

}  // namespace

Dims Placement::block_shape() const {
  Dims extents;
  for (std::size_t axis = 0; axis < box.ndim(); ++axis) {
    if (std::ranges::count(indexed, axis) == 0) extents.push_back(box.hi[axis] - box.lo[axis]);
  }
  return extents;
}

Placement place_at(const Dims& block_shape, const std::optional<Dims>& start,
                   const std::optional<Dims>& shape) {
  Placement placement{{start ? *start : Dims(block_shape.size()), block_shape}, shape};
  Box& box = placement.box;
  if (!shape && (!start || start->empty())) placement.shape = block_shape;
  for (std::size_t axis = 0; axis < box.ndim(); ++axis) box.hi[axis] += box.lo[axis];
  if (shape && !Box::whole(*shape).contains(box)) {
    refuse(BadArgument::bounds, "the box ", to_string(box), " is not inside the shape ",
           to_string(*shape), ". Check `start` and `global_shape`.");
  }
  return placement;
}

Placement place_in(const Dims* block_shape, const std::vector<IndexItem>& box,
                   const std::optional<Dims>& shape) {
  const auto count = [&](ItemKind kind) { return std::ranges::count(box, kind, &IndexItem::kind); };
  const std::size_t ellipses = count(ItemKind::ellipsis);
  if (ellipses > 1 || count(ItemKind::new_axis) > 0) {
    refuse(BadArgument::value, "a block's box cannot hold None, nor two ellipses.");
  }
  const std::size_t given = box.size() - ellipses;
  const std::size_t ndim = shape         ? shape->size()
                           : block_shape ? block_shape->size() + count(ItemKind::integer)
                                         : given;
  if (given > ndim || ndim > max_dims) {
    refuse(BadArgument::bounds, "the box indexes ", given, " axes, but the array has ", ndim, ".");
  }

  Placement placement{.shape = shape};
  const auto add_axis = [&](const IndexItem& item) {
    if (item.step != 1) {
      refuse(BadArgument::value,
             "a block's box cannot have a step. Put each run of elements by itself.");
    }
    const std::size_t axis = placement.box.ndim();
    const bool is_integer = item.kind == ItemKind::integer;
    const auto length = [&]() -> std::int64_t {
      if (is_integer) return 1;
      return block_shape ? (*block_shape)[axis - placement.indexed.size()] : -1;
    };
    const auto [start, stop] =
        shape ? span_within(item, (*shape)[axis]) : span_without_shape(item, length());
    placement.box.lo.push_back(start);
    placement.box.hi.push_back(stop);
    if (is_integer) placement.indexed.push_back(axis);
  };
  for (const IndexItem& item : box) {
    if (item.kind != ItemKind::ellipsis) add_axis(item);
    for (auto axis = given; item.kind == ItemKind::ellipsis && axis < ndim; ++axis) add_axis({});
  }
  while (placement.box.ndim() < ndim) add_axis({});

  if (block_shape && placement.block_shape() != *block_shape) {
    refuse(BadArgument::bounds, "the block has shape ", to_string(*block_shape), ", but the box ",
           box.empty() ? "[...]" : to_string(Selection{box}),
           shape ? " of an array of shape " + to_string(*shape) : "", " has shape ",
           to_string(placement.block_shape()), ". Give the box that the block fills.");
  }
  return placement;
}

Box part_of(const Dims& shape, std::int64_t parts, std::int64_t index) {
  if (check_count(index, "index") < check_count(parts, "parts"))
    return decompose(shape, parts, index);
  refuse(BadArgument::value, "there is no part ", index, " of ", parts,
         ". Count them from 0, as ranks are.");
}

void add_indexed_axes(Array& block, const Dims& indexed) {
  for (const std::int64_t axis : indexed) {
    const auto insert = [](Dims& values, std::int64_t position, std::int64_t value) {
      values.push_back(value);
      std::rotate(values.begin() + position, values.end() - 1, values.end());
    };
    insert(block.shape, axis, 1);
    for (auto& other : block.order) other += other >= axis;
    insert(block.order, 0, axis);
    if (block.fields.empty()) insert(block.whole.memory.strides, axis, 0);
    for (auto& field : block.fields) insert(field.elements.memory.strides, axis, 0);
  }
}

void describe_put(wire::Put& put, std::string_view name, Step step, const Array& block,
                  const Placement& placement, std::optional<std::string_view> attrs,
                  wire::WaitMode wait_mode) {
  put.header.name = name;
  put.header.step = step;
  if (block.fields.empty()) {
    put.header.type = block.whole.dtype->type();
  } else {
    put.header.type = packed_record(block.fields);
  }
  put.header.shape = placement.shape;
  put.box = placement.box;
  put.order = block.order;
  put.attrs.clear();
  if (attrs) put.attrs = check_attrs(*attrs, placement.box.ndim());
  put.wait_mode = wait_mode;
  put.gpu = block.transfer ? device::uuid_of(block.transfer->context()) : wire::GpuId();
}

}  // namespace hetstage::client
