#include "hdf5/transfer.hpp"

namespace hetstage::hdf5 {
namespace {

/// A request costs as much as copying this.
constexpr double request_bytes = 256 << 10;
constexpr double modest_bytes = 1 << 30;
constexpr std::int64_t few_boxes = 64;

/// Zeros. Pages that are not touched cost nothing.
class Buffer {
 public:
  explicit Buffer(std::size_t size_bytes) : bytes_(std::calloc(size_bytes + 1, 1), std::free) {
    if (!bytes_) refuse("there is no memory for a copy of ", size_text(size_bytes), ".");
  }
  operator std::byte*() const { return static_cast<std::byte*>(bytes_.get()); }

 private:
  std::unique_ptr<void, void (*)(void*)> bytes_;
};

Dims from_corner(Dims position, const Dims& corner) {
  for (std::size_t axis = 0; axis < position.size(); ++axis) position[axis] -= corner[axis];
  return position;
}

}  // namespace

Transfer::Transfer(Array& array, Id type, const Dims& shape, Underlay underlay,
                   const Request& request)
    : array_(array),
      type_(std::move(type)),
      underlay_(std::move(underlay)),
      request_(request),
      in_file_(request.file_space),
      in_memory_(request.memory_space),
      file_bytes_(h5().H5Tget_size(type_)),
      memory_bytes_(h5().H5Tget_size(request.memory_type)),
      converts_(!ok(h5().H5Tequal(type_, request.memory_type))),
      has_members_(h5().H5Tget_class(type_) == TypeClass::compound ||
                   h5().H5Tget_class(type_) == TypeClass::array) {
  if (in_file_.count() != in_memory_.count()) {
    refuse(in_file_.count(), " elements are selected in the file, but ", in_memory_.count(),
           " in memory.");
  }
  if (in_file_.count() == 0) return;
  if (!request.buffer) refuse("there is no buffer.");
  if (in_file_.shape().size() != shape.size() || !Box::whole(shape).contains(in_file_.bounds())) {
    refuse("the selection ", to_string(in_file_.bounds()), " is not within the dataset's extent ",
           to_string(shape), ".");
  }
}

Elements Transfer::memory() const {
  return dense(request_.buffer, in_memory_.shape(), memory_bytes_);
}

void Transfer::read() {
  const auto count = in_file_.count();
  if (count == 0) return;
  const auto what = converts_ ? std::nullopt : in_file_.lattice();
  if (what && array_.covers(*what)) {
    const auto to = in_memory_.as_array(request_.buffer, what->count, file_bytes_);
    if (to) return array_.read(*what, *to);
  }
  const Dims origin(in_memory_.shape().size());
  const Buffer packed(count * std::max(file_bytes_, memory_bytes_));
  fetch_selected(packed);
  if (converts_) {
    // Members that the file's type lacks keep their values.
    const Buffer background(count * std::max(file_bytes_, memory_bytes_));
    if (has_members_) in_memory_.pack(memory(), origin, background, memory_bytes_);
    convert(type_, request_.memory_type, packed, background);
  }
  in_memory_.unpack(packed, memory(), origin, memory_bytes_);
}

void Transfer::write(bool shared) {
  const auto count = in_file_.count();
  if (count == 0) return;
  if (const auto what = converts_ ? std::nullopt : in_file_.lattice(); what && what->dense()) {
    const auto from = in_memory_.as_array(request_.buffer, what->count, file_bytes_);
    if (from) return array_.write(in_file_.bounds(), *from);
  }
  const Buffer packed(count * std::max(file_bytes_, memory_bytes_));
  in_memory_.pack(memory(), Dims(in_memory_.shape().size()), packed, memory_bytes_);
  if (converts_) {
    const Buffer background(count * std::max(file_bytes_, memory_bytes_));
    if (has_members_ && shared) array_.catch_up();
    if (has_members_) fetch_selected(background);
    convert(request_.memory_type, type_, packed, background);
  }
  store_selected(packed, shared);
}

void Transfer::convert(Hid from, Hid to, std::byte* packed, std::byte* background) const {
  ok(h5().H5Tconvert(from, to, in_file_.count(), packed, background, request_.transfer));
}

void Transfer::fetch(const Lattice& what, std::byte* packed) {
  if (!array_.covers(what)) underlay_(type_, what, packed);
  array_.read(what, dense(packed, what.count, file_bytes_));
}

bool Transfer::is_worth_a_copy() const {
  const double bytes = static_cast<double>(in_file_.bounds().volume()) * file_bytes_;
  return bytes <= std::max(modest_bytes, 8.0 * in_file_.count() * file_bytes_) &&
         bytes <= request_bytes * in_file_.count();
}

void Transfer::fetch_selected(std::byte* packed) {
  if (const auto what = in_file_.lattice()) return fetch(*what, packed);
  if (!is_worth_a_copy()) {
    return in_file_.each_row([&](const Box& row, std::int64_t before) {
      fetch(lattice_of(row), packed + before * file_bytes_);
    });
  }
  const Box& bounds = in_file_.bounds();
  const Buffer copy(bounds.volume() * file_bytes_);
  const Elements all = dense(copy, bounds.shape(), file_bytes_);
  const auto boxes = in_file_.boxes(few_boxes);
  const auto is_written = [&](const Box& box) { return array_.covers(lattice_of(box)); };
  if (boxes && std::ranges::all_of(*boxes, is_written)) {
    for (const Box& box : *boxes) {
      array_.read(lattice_of(box), moved(all, from_corner(box.lo, bounds.lo)));
    }
  } else {
    fetch(lattice_of(bounds), copy);
  }
  in_file_.pack(all, bounds.lo, packed, file_bytes_);
}

void Transfer::store_selected(std::byte* packed, bool shared) {
  const Box& bounds = in_file_.bounds();
  if (const auto what = in_file_.lattice(); what && what->dense()) {
    return array_.write(bounds, dense(packed, what->count, file_bytes_));
  }
  const auto boxes =
      is_worth_a_copy() ? in_file_.boxes(shared ? 1 << 20 : few_boxes) : std::nullopt;
  if (!boxes && (shared || !is_worth_a_copy())) {
    return in_file_.each_row([&](const Box& row, std::int64_t before) {
      array_.write(row, dense(packed + before * file_bytes_, row.shape(), file_bytes_));
    });
  }
  const Buffer copy(bounds.volume() * file_bytes_);
  const Elements all = dense(copy, bounds.shape(), file_bytes_);
  if (!boxes) fetch(lattice_of(bounds), copy);
  in_file_.unpack(packed, all, bounds.lo, file_bytes_);
  for (const Box& box : boxes.value_or(std::vector{bounds})) {
    array_.write(box, moved(all, from_corner(box.lo, bounds.lo)));
  }
}

}  // namespace hetstage::hdf5
