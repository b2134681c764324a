#include "hdf5/library/dataspace.hpp"

#include <cstring>

namespace hetstage::hdf5 {
namespace {

constexpr std::size_t max_rank = 32;

const Size* sizes(const Dims& dims) { return reinterpret_cast<const Size*>(dims.begin()); }
Size* sizes(Dims& dims) { return reinterpret_cast<Size*>(dims.begin()); }

}  // namespace

Extent::Extent(Hid space) : now(max_rank), most(max_rank) {
  now.resize(ok(h5().H5Sget_simple_extent_dims(space, now.data(), most.data())));
  most.resize(now.size());
}

Dims Extent::shape() const {
  Dims shape;
  for (const Size extent : now) shape.push_back(extent);
  return shape;
}

Id space_for(const Dims& shape) {
  return Id(h5().H5Screate_simple(shape.size(), sizes(shape), nullptr));
}

Id space_for(const Dims& shape, const Hyperslab& what) {
  Id space = space_for(shape);
  if (shape.empty()) return space;
  ok(h5().H5Sselect_hyperslab(space, select_set, sizes(what.first), sizes(what.step),
                              sizes(what.count), nullptr));
  return space;
}

StridedView dense(void* data, const Dims& shape, std::int64_t element_bytes) {
  return {static_cast<std::byte*>(data),
          dense_strides(shape, c_order(shape.size()), element_bytes)};
}

Dims relative_to(Dims position, const Dims& corner) {
  for (std::size_t axis = 0; axis < position.size(); ++axis) position[axis] -= corner[axis];
  return position;
}

StridedView offset_view(const StridedView& elements, const Dims& by) {
  return {elements.data + dot(by, elements.strides_bytes), elements.strides_bytes};
}

SpaceSelection::SpaceSelection(Hid space)
    : space_(space),
      kind_(ok(h5().H5Sget_select_type(space))),
      count_(ok(h5().H5Sget_select_npoints(space))),
      shape_(Extent(space).shape()),
      bounds_(Box::whole(shape_)) {
  if (count_ == 0 || kind_ == SelectionType::all) return;
  ok(h5().H5Sget_select_bounds(space, sizes(bounds_.lo), sizes(bounds_.hi)));
  for (auto& last : bounds_.hi) ++last;
  if (!Box::whole(shape_).contains(bounds_)) {
    refuse("the selection ", to_string(bounds_), " is not within the extent ", to_string(shape_));
  }
}

std::optional<Hyperslab> SpaceSelection::hyperslab() const {
  Hyperslab all = hyperslab_of(bounds_);
  if (count_ == 1 || (kind_ != SelectionType::points && count_ == bounds_.volume())) return all;
  if (kind_ == SelectionType::points || !ok(h5().H5Sis_regular_hyperslab(space_)))
    return std::nullopt;
  Dims start = shape_, stride = shape_, count = shape_, block = shape_;
  ok(h5().H5Sget_regular_hyperslab(space_, sizes(start), sizes(stride), sizes(count),
                                   sizes(block)));
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
    if (count[axis] * block[axis] == all.count[axis]) continue;
    if (block[axis] > 1) return std::nullopt;
    all.step[axis] = stride[axis];
    all.count[axis] = count[axis];
  }
  return all;
}

std::optional<std::vector<Box>> SpaceSelection::boxes(std::int64_t limit) const {
  if (kind_ != SelectionType::hyperslabs) return std::nullopt;
  const auto count = ok(h5().H5Sget_select_hyper_nblocks(space_));
  if (count > limit) return std::nullopt;
  const std::size_t ndim = shape_.size();
  std::vector<std::int64_t> corners(2 * ndim * count);
  ok(h5().H5Sget_select_hyper_blocklist(space_, 0, count, reinterpret_cast<Size*>(corners.data())));
  std::vector<Box> found;
  for (const std::int64_t* next = corners.data(); std::ssize(found) < count; next += 2 * ndim) {
    found.push_back({dims_at(next, ndim), dims_at(next + ndim, ndim)});
  }
  // The list, unlike the bounds, is without the offset that H5Soffset_simple gives a selection.
  for (std::size_t axis = 0; axis < ndim; ++axis) {
    std::int64_t least = max_extent;
    for (const Box& box : found) least = std::min(least, box.lo[axis]);
    for (Box& box : found) {
      box.lo[axis] += bounds_.lo[axis] - least;
      box.hi[axis] += bounds_.lo[axis] - least + 1;
    }
  }
  return found;
}

void SpaceSelection::each_row(const std::function<void(const Box&, std::int64_t)>& visit) const {
  if (count_ == 1) return visit(bounds_, 0);
  constexpr std::size_t batch = 1024;
  const Id iterator(h5().H5Ssel_iter_create(space_, 1, 0));
  const std::size_t last = shape_.size() - 1;
  Size offsets[batch];
  std::size_t lengths[batch], runs = 0, elements = 0;
  Box row = bounds_;
  for (std::int64_t before = 0; before < count_;) {
    ok(h5().H5Ssel_iter_get_seq_list(iterator, batch, count_, &runs, &elements, offsets, lengths));
    if (runs == 0) refuse("HDF5 lists fewer elements than it has selected.");
    for (std::size_t run = 0; run < runs; ++run) {
      for (std::int64_t at = offsets[run], end = at + lengths[run]; at < end;) {
        std::int64_t rest = at;
        for (std::size_t axis = shape_.size(); axis-- > 0; rest /= shape_[axis]) {
          row.hi[axis] = (row.lo[axis] = rest % shape_[axis]) + 1;
        }
        const auto length = std::min(end - at, shape_[last] - row.lo[last]);
        row.hi[last] = row.lo[last] + length;
        visit(row, before);
        before += length;
        at += length;
      }
    }
  }
}

std::optional<StridedView> SpaceSelection::as_array(void* buffer, const Dims& shape,
                                                    std::int64_t size_bytes) const {
  const auto mine = hyperslab();
  if (!mine) return std::nullopt;
  const StridedView start = offset_view(dense(buffer, shape_, size_bytes), mine->first);
  StridedView array = dense(start.data, shape, size_bytes);
  // From the fastest axis on, `shape` must subdivide the runs of evenly spaced elements.
  std::int64_t run = 1, stride = size_bytes;
  for (std::size_t axis = shape.size(), own = shape_.size(); axis-- > 0;) {
    while (run % shape[axis] != 0) {
      if (own-- == 0) return std::nullopt;
      if (mine->count[own] == 1) continue;
      const auto spacing = start.strides_bytes[own] * mine->step[own];
      if (run == 1) stride = spacing;
      if (spacing != stride * run) return std::nullopt;
      run *= mine->count[own];
    }
    array.strides_bytes[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return array;
}

void SpaceSelection::pack(const StridedView& from, const Dims& corner, std::byte* packed,
                          std::int64_t bytes) const {
  const auto skipped = dot(corner, from.strides_bytes);
  each_row([&](const Box& row, std::int64_t before) {
    std::memcpy(packed + before * bytes, from.data + (dot(row.lo, from.strides_bytes) - skipped),
                row.volume() * bytes);
  });
}

void SpaceSelection::unpack(const std::byte* packed, const StridedView& to, const Dims& corner,
                            std::int64_t bytes) const {
  const auto skipped = dot(corner, to.strides_bytes);
  each_row([&](const Box& row, std::int64_t before) {
    std::byte* first = to.data + (dot(row.lo, to.strides_bytes) - skipped);
    const auto stride = shape_.empty() ? bytes : to.strides_bytes[shape_.size() - 1];
    if (stride == bytes)
      return void(std::memcpy(first, packed + before * bytes, row.volume() * bytes));
    for (std::int64_t n = 0, all = row.volume(); n < all; ++n) {
      std::memcpy(first + n * stride, packed + (before + n) * bytes, bytes);
    }
  });
}

}  // namespace hetstage::hdf5
