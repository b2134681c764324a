#include "hdf5/arrays/transfer.hpp"

#include "hdf5/library/dtypes.hpp"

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

}  // namespace

std::string transform_of(Hid transfer) {
  void* parsed = nullptr;
  if (transfer != default_transfer()) ok(h5().H5Pget(transfer, "data_transform", &parsed));
  if (!parsed) return {};
  std::string expression(ok(h5().H5Pget_data_transform(transfer, nullptr, 0)), 0);
  ok(h5().H5Pget_data_transform(transfer, expression.data(), expression.size() + 1));
  return expression;
}

void check_counts(std::int64_t in_file, std::int64_t in_memory) {
  if (in_file == in_memory) return;
  refuse(in_file, " elements are selected in the file, but ", in_memory, " in memory.");
}

Transfer::Transfer(Array& array, Id type, const Dims& shape, ReadSkeleton read_skeleton,
                   const IoRequest& request)
    : array_(array),
      type_(std::move(type)),
      read_skeleton_(std::move(read_skeleton)),
      request_(request),
      in_file_(request.file_space),
      in_memory_(request.memory_space),
      file_bytes_(h5().H5Tget_size(type_)),
      memory_bytes_(h5().H5Tget_size(request.memory_type)),
      transform_(transform_of(request.transfer)),
      converts_(!transform_.empty() || !ok(h5().H5Tequal(type_, request.memory_type))),
      has_members_(h5().H5Tget_class(type_) == TypeClass::compound ||
                   h5().H5Tget_class(type_) == TypeClass::array) {
  check_counts(in_file_.count(), in_memory_.count());
  if (in_file_.count() == 0) return;
  if (!request.buffer) refuse("there is no buffer.");
  if (in_file_.shape().size() != shape.size() || !Box::whole(shape).contains(in_file_.bounds())) {
    refuse("the selection ", to_string(in_file_.bounds()), " is not within the dataset's extent ",
           to_string(shape), ".");
  }
}

StridedView Transfer::memory() const {
  return dense(request_.buffer, in_memory_.shape(), memory_bytes_);
}

void Transfer::read() {
  const auto count = in_file_.count();
  if (count == 0) return;
  const auto what = converts_ ? std::nullopt : in_file_.hyperslab();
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
    convert(false, packed, background);
  }
  in_memory_.unpack(packed, memory(), origin, memory_bytes_);
}

void Transfer::write(bool shared, const PutFunction& put_directly) {
  const auto count = in_file_.count();
  if (count == 0) return;
  if (const auto what = converts_ ? std::nullopt : in_file_.hyperslab(); what && what->dense()) {
    const auto from = in_memory_.as_array(request_.buffer, what->count, file_bytes_);
    if (from) return array_.write(in_file_.bounds(), *from, shared, put_directly);
  }
  const Buffer packed(count * std::max(file_bytes_, memory_bytes_));
  in_memory_.pack(memory(), Dims(in_memory_.shape().size()), packed, memory_bytes_);
  if (converts_) {
    const Buffer background(count * std::max(file_bytes_, memory_bytes_));
    if (has_members_ && shared) array_.merge_other_ranks();
    if (has_members_) fetch_selected(background);
    convert(true, packed, background);
  }
  store_selected(packed, shared);
}

void Transfer::convert(bool writes, std::byte* packed, std::byte* background) const {
  const Hid from = writes ? request_.memory_type : type_,
            to = writes ? type_ : request_.memory_type;
  if (has_references(type_) && !dtype_for(request_.memory_type, true)) {
    refuse("until ranks have closed their file, its references must be H5T_STD_REF_OBJ in memory.");
  }
  if (transform_.empty()) {
    return void(
        ok(h5().H5Tconvert(from, to, in_file_.count(), packed, background, request_.transfer)));
  }
  // HDF5 applies a transform only on the way to or from a dataset.
  const Id in_memory = native_access_list();
  ok(h5().H5Pset_fapl_core(in_memory, 1 << 20, false));
  const Id file(h5().H5Fcreate("/dev/null/transform", access_truncate, default_list, in_memory));
  const Id dataset(h5().H5Dcreate2(file, "elements", Id(h5().H5Tcopy(type_)),
                                   space_for({in_file_.count()}), default_list, default_list,
                                   default_list));
  const Id transforming(h5().H5Pcreate(h5().constant("H5P_CLS_DATASET_XFER_ID_g")));
  ok(h5().H5Pset_data_transform(transforming, transform_.c_str()));
  ok(h5().H5Dwrite(dataset, from, space_all, space_all, writes ? transforming : default_list,
                   packed));
  ok(h5().H5Dread(dataset, to, space_all, space_all, writes ? default_list : transforming, packed));
}

void Transfer::fetch(const Hyperslab& what, std::byte* packed) {
  if (!array_.covers(what)) read_skeleton_(type_, what, packed);
  array_.read(what, dense(packed, what.count, file_bytes_));
}

double Transfer::bounds_bytes() const {
  return static_cast<double>(in_file_.bounds().volume()) * file_bytes_;
}

std::int64_t Transfer::most_boxes() const {
  return std::max<double>(few_boxes, bounds_bytes() / request_bytes);
}

bool Transfer::should_copy_bounds() const {
  if (bounds_bytes() > std::max(modest_bytes, 8.0 * in_file_.count() * file_bytes_)) return false;
  double runs = 0;
  in_file_.each_row([&](const Box&, std::int64_t) { ++runs; });
  return bounds_bytes() <= request_bytes * runs;
}

void Transfer::fetch_selected(std::byte* packed) {
  if (const auto what = in_file_.hyperslab()) return fetch(*what, packed);
  if (!should_copy_bounds()) {
    return in_file_.each_row([&](const Box& row, std::int64_t before) {
      fetch(hyperslab_of(row), packed + before * file_bytes_);
    });
  }
  const Box& bounds = in_file_.bounds();
  const Buffer copy(bounds.volume() * file_bytes_);
  const StridedView all = dense(copy, bounds.shape(), file_bytes_);
  const auto boxes = in_file_.boxes(most_boxes());
  const auto is_written = [&](const Box& box) { return array_.covers(hyperslab_of(box)); };
  if (boxes && std::ranges::all_of(*boxes, is_written)) {
    for (const Box& box : *boxes) {
      array_.read(hyperslab_of(box), offset_view(all, relative_to(box.lo, bounds.lo)));
    }
  } else {
    fetch(hyperslab_of(bounds), copy);
  }
  in_file_.pack(all, bounds.lo, packed, file_bytes_);
}

void Transfer::store_selected(std::byte* packed, bool shared) {
  const Box& bounds = in_file_.bounds();
  if (const auto what = in_file_.hyperslab(); what && what->dense()) {
    return array_.write(bounds, dense(packed, what->count, file_bytes_), shared);
  }
  const bool copies = should_copy_bounds();
  const auto boxes = copies ? in_file_.boxes(shared ? 1 << 20 : most_boxes()) : std::nullopt;
  if (!boxes && (shared || !copies)) {
    return in_file_.each_row([&](const Box& row, std::int64_t before) {
      array_.write(row, dense(packed + before * file_bytes_, row.shape(), file_bytes_), shared);
    });
  }
  const Buffer copy(bounds.volume() * file_bytes_);
  const StridedView all = dense(copy, bounds.shape(), file_bytes_);
  if (!boxes) fetch(hyperslab_of(bounds), copy);
  in_file_.unpack(packed, all, bounds.lo, file_bytes_);
  for (const Box& box : boxes.value_or(std::vector{bounds})) {
    array_.write(box, offset_view(all, relative_to(box.lo, bounds.lo)), shared);
  }
}

}  // namespace hetstage::hdf5
