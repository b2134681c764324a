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

std::int64_t Slab::offset_of(const Lattice& part) const {
  return offset + dot(Box{box.lo, part.first}.shape(), strides);
}

Dims Slab::strides_of(const Lattice& part) const {
  Dims result = strides;
  for (std::size_t axis = 0; axis < result.size(); ++axis) result[axis] *= part.step[axis];
  return result;
}

Image::Image(const Box& box, Arrangement as, std::int64_t element_bytes)
    : box(box), arrangement(std::move(as)) {
  const auto add = [&](std::int64_t item_bytes) {
    const auto offset = pool::round_up(size_bytes, 64);
    slabs.push_back({box, dense_strides(box.shape(), arrangement.order, item_bytes), offset});
    size_bytes = offset + box.volume() * item_bytes;
  };
  for (const auto& field : arrangement.fields) add(field.size_bytes);
  if (slabs.empty()) add(element_bytes);
}

bool Image::has(const Arrangement& as) const {
  const auto is_here = [&](const auto& field) {
    return std::ranges::count(arrangement.fields, field) > 0;
  };
  return !split() || (!as.fields.empty() && std::ranges::all_of(as.fields, is_here));
}

bool Image::serves(const Box& wanted, const Arrangement& as) const {
  return split() != as.fields.empty() && has(as) && box.contains(wanted) &&
         (arrangement.order == as.order || same_order(wanted.shape(), arrangement.order, as.order));
}

const Slab& Image::slab(const wire::FieldSpan& field) const {
  return slabs.at(std::ranges::find(arrangement.fields, field) - arrangement.fields.begin());
}

void Derived::drop() {
  state = State::dropped;
  if (space) space->orphan();
  space.reset();
}

std::int64_t BlockForm::heap_bytes() const {
  const int dims_count = 6;  // Of the image and its slab.
  return server::heap_bytes(type) + allocation_bytes(sizeof(Slab)) +
         dims_count * server::heap_bytes(image.box.lo);
}

void Block::check(const Space& on_disk, const Box& elements) const {
  const Slab& slab = image.slabs[0];
  const Dims& order = image.arrangement.order;
  const Dims count = elements.shape();
  std::int64_t checked_end = 0;
  // Axes whose elements lie far apart are walked along. The span of the others is checked whole.
  const auto walk = [&](const auto& again, std::size_t depth, std::int64_t first) -> void {
    if (depth < order.size() && slab.strides[order[depth]] > checked_bytes) {
      for (std::int64_t index = 0; index < count[order[depth]]; ++index) {
        again(again, depth + 1, first + index * slab.strides[order[depth]]);
      }
      return;
    }
    auto end = first + type.size_bytes;
    for (; depth < order.size(); ++depth) {
      end += (count[order[depth]] - 1) * slab.strides[order[depth]];
    }
    on_disk.check(std::max(first, checked_end), end);
    checked_end = pool::round_up(end, checked_bytes);
  };
  walk(walk, 0, slab.offset_of(lattice_of(elements)));
}

void Part::choose() {
  if (!block) return;
  if (replica && !replica->ready()) replica.reset();
  space = replica ? replica->space : block->space;
}

void copy_part(const kernels::Backend& kernels, const Part& part, std::int64_t element_bytes,
               std::byte* out, const Image& image, const Lattice& at) {
  const Image& from = part.image();
  const kernels::Options options{.transfer_bytes = static_cast<std::size_t>(image.size_bytes)};
  const auto target = [&](const Slab& slab) {
    return kernels::Target{out + slab.offset_of(at), slab.strides};
  };
  if (!image.split()) {
    return kernels.copy(target(image.slabs[0]), part.source(from.slabs[0]), at.count, element_bytes,
                        options);
  }
  std::vector<kernels::Field<kernels::Target>> fields;
  for (const auto& field : image.arrangement.fields) {
    const kernels::Target to = target(image.slabs[fields.size()]);
    fields.push_back({std::size_t(field.offset_bytes), std::size_t(field.size_bytes), to});
    if (from.split())
      kernels.copy(to, part.source(from.slab(field)), at.count, field.size_bytes, options);
  }
  if (!from.split()) {
    kernels.split_fields(fields, part.source(from.slabs[0]), at.count, element_bytes, options);
  }
}

void gather(std::byte* out, const Region& region, std::int64_t element_bytes,
            const std::vector<Part>& parts) {
  const Dims& count = region.whole.count;
  const Dims strides = dense_strides(count, c_order(count.size()), element_bytes);
  for (const Part& part : parts) {
    kernels::copy({out + dot(part.lattice.at, strides), strides},
                  part.source(part.image().slabs[0]), part.lattice.count, element_bytes);
  }
}

}  // namespace hetstage::server
