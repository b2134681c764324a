#include "hdf5/datasets/dataset.hpp"

#include "hdf5/datasets/references.hpp"
#include "hdf5/files/load.hpp"
#include "hdf5/library/dtypes.hpp"

namespace hetstage::hdf5 {
namespace {

Id get_of(void* object, int which) {
  Operation<Hid> get{which, -1};
  ok(h5().native.dataset.get(object, as_any_operation(get), default_transfer(), nullptr));
  return Id(get.arguments);
}

bool has_mappings(void* object) {
  // The layout is only in the creation list, which is slow to copy. Most have an offset or chunks.
  const auto ask = [&](int which, void* answer) {
    Operation<void*> question{which, &answer};
    return h5().native.dataset.optional(object, as_any_operation(question), default_transfer(),
                                        nullptr) >= 0;
  };
  Size offset = no_address;
  if (ask(dataset_optional::offset, &offset) && offset != no_address) return false;
  if (int index_type = 0; ask(dataset_optional::chunk_index_type, &index_type)) return false;
  h5().H5Eclear2(default_stack);
  return h5().H5Pget_layout(get_of(object, dataset_get::creation_list)) == StorageLayout::mapped;
}

DatasetState bind(void* object, std::optional<bool> is_virtual) {
  DatasetState binding;
  if (!connector().files.empty()) {
    const Location self{dataset_id};
    const ObjectInfo info = info_at(object, &self, default_transfer());
    File* file = connector().file_by_number(info.file_number);
    if (file && file->skeleton) binding.file = file;
    binding.address = info.address;
  }
  const bool is_staged = binding.file && binding.file->arrays.contains(binding.address);
  binding.is_virtual = is_virtual ? *is_virtual : !is_staged && has_mappings(object);
  return binding;
}

bool has_lossy_filter(Hid creation) {
  for (int index = 0; index < h5().H5Pget_nfilters(creation); ++index) {
    const int filter =
        h5().H5Pget_filter2(creation, index, nullptr, nullptr, nullptr, 0, nullptr, nullptr);
    if (filter == nbit_filter || filter == scale_offset_filter) return true;
  }
  return false;
}

/// While this lasts, a transfer list is not collective, as a skeleton is one rank's own. A copy of
/// the list would not do: HDF5 writes to the one that it last saw when the program's call returns.
class IndependentIo {
 public:
  explicit IndependentIo(Hid transfer) : transfer_(transfer) {
    if (transfer == default_transfer()) return;
    ok(reinterpret_cast<Status (*)(Hid, int*)>(h5().find("H5Pget_dxpl_mpio"))(transfer, &chosen_));
    set(independent_transfer);
  }
  IndependentIo(const IndependentIo&) = delete;
  ~IndependentIo() { set(chosen_); }

 private:
  void set(int mode) const {
    if (chosen_ == independent_transfer) return;
    reinterpret_cast<Status (*)(Hid, int)>(h5().find("H5Pset_dxpl_mpio"))(transfer_, mode);
  }

  Hid transfer_;
  int chosen_ = independent_transfer;
};

}  // namespace

std::optional<std::string> dtype_to_stage(const File& file, Hid type, Hid space, Hid creation) {
  const Extent extent(space);
  double most_bytes = h5().H5Tget_size(type);
  for (const Size most : extent.most) most_bytes *= most;
  const bool is_null = extent.now.empty() && h5().H5Sget_simple_extent_npoints(space) == 0;
  const bool is_better_left = most_bytes < threshold_bytes() || has_lossy_filter(creation);
  // What a rank leaves in its own skeleton no reader would see.
  if ((is_better_left && !file.comm.is_parallel()) || is_null || extent.now.size() > max_dims ||
      h5().H5Pget_layout(creation) == StorageLayout::mapped ||
      h5().H5Pget_external_count(creation) > 0) {
    return std::nullopt;
  }
  if (file.comm.is_parallel() && is_standard_reference(type)) return "<u8";
  return dtype_for(type, file.comm.is_parallel());
}

Location location_by_name(int id_type, const char* name) {
  return {id_type, Location::by_name, name, h5().constant("H5P_LST_LINK_ACCESS_ID_g")};
}

OpenDataset open_dataset(void* from, int id_type, const std::string& name) {
  const Location self{id_type};
  return OpenDataset(ok(h5().native.dataset.open(from, &self, name.c_str(),
                                                 h5().constant("H5P_LST_DATASET_ACCESS_ID_g"),
                                                 default_transfer(), nullptr)));
}

Dataset::Dataset(void* object, std::optional<bool> is_virtual) : object_(object) {
  auto& bindings = connector().bindings;
  auto known = bindings.find(object);
  if (known == bindings.end()) known = bindings.emplace(object, bind(object, is_virtual)).first;
  binding_ = &known->second;
}

Dataset Dataset::begin(void* object, Hid space, Hid creation) {
  const Dataset made(object, h5().H5Pget_layout(creation) == StorageLayout::mapped);
  File* file = made.file();
  if (!file) return made;
  file->drop_array(made.binding_->address);
  const auto dtype = dtype_to_stage(*file, made.get(dataset_get::type), space, creation);
  if (!dtype) return made;
  const Extent extent(space);
  file->add_array(made.binding_->address, made.path(), *dtype,
                  extent.is_fixed() ? std::optional(extent.shape()) : std::nullopt);
  return made;
}

Dataset Dataset::begin(void* object) {
  return begin(object, get_of(object, dataset_get::space),
               get_of(object, dataset_get::creation_list));
}

Status Dataset::close(void* object, Hid transfer) {
  if (connector().bindings.contains(object)) Dataset(object).note_name();
  connector().bindings.erase(object);
  return h5().native.dataset.close(object, transfer, nullptr);
}

Id Dataset::get(int which) const { return get_of(object_, which); }

std::string Dataset::path() const {
  char path[4096];
  std::size_t length = 0;
  const Location self{dataset_id};
  Operation<GetName> get{object_get_name, {sizeof path, path, &length}};
  ok(h5().native.object.get(object_, &self, as_any_operation(get), default_transfer(), nullptr));
  return {path, length < sizeof path ? length : 0};
}

bool Dataset::is_lost() const {
  return std::ranges::count(file()->unlinked.lost, binding_->address);
}

bool Dataset::is_shallow() const {
  const std::string own = file()->may_borrow ? path() : "";
  return !own.empty() && file()->name.rule_for(own).shallow;
}

Array* Dataset::staged() const {
  if (!file()) return nullptr;
  if (is_lost()) {
    refuse("the dataset's elements were freed, as no path led to it when its file was closed. ",
           "Give it a link, or use the mode `file` for the file.");
  }
  file()->write_behind.wait_all();
  const auto found = file()->arrays.find(binding_->address);
  Array* array = is_shared()                     ? array_to_write()
                 : found == file()->arrays.end() ? nullptr
                                                 : &found->second;
  if (array && is_shared()) array->merge_other_ranks();
  return array && !array->empty() ? array : nullptr;
}

Array* Dataset::array_to_write() const {
  if (!file() || !file()->writing) return nullptr;
  const Size address = binding_->address;
  auto& arrays = file()->arrays;
  if (const auto found = arrays.find(address); found != arrays.end()) return &found->second;
  const auto dtype = dtype_to_stage(*file(), get(dataset_get::type), get(dataset_get::space),
                                    get(dataset_get::creation_list));
  if (!dtype) return nullptr;
  return &arrays.try_emplace(address, *dtype, file()->overlay_for(address)).first->second;
}

bool Dataset::reads_natively() const {
  return !(file() &&
           (file()->comm.uses_mpi() || file()->arrays.contains(binding_->address) || is_lost()));
}

void Dataset::natively(ConnectorClass::Transfer call, IoRequest request) const {
  const IndependentIo independent(file() && file()->comm.uses_mpi() ? request.transfer
                                                                    : default_transfer());
  void* object = object_;
  ok(call(1, &object, &request.memory_type, &request.memory_space, &request.file_space,
          request.transfer, &request.buffer, nullptr));
}

bool Dataset::stages_addresses() const {
  return is_shared() && is_standard_reference(get(dataset_get::type));
}

void Dataset::check_elements_are_readable() const {
  if (stages_addresses()) refuse("references that ranks have written can be read after the close.");
}

void Dataset::write_addresses(Array& array, const IoRequest& request) const {
  auto addresses = addresses_of(request, *file());
  const Hid type = h5().constant("H5T_NATIVE_UINT64_g");
  const Id all = space_for({std::ssize(addresses)});
  Transfer(array, Id(h5().H5Tcopy(type)), Extent(get(dataset_get::space)).shape(), nullptr,
           {type, all, request.file_space, default_transfer(), addresses.data()})
      .write(true, put);
}

Transfer Dataset::transfer_for(Array& array, const IoRequest& request) const {
  const Dims shape = Extent(get(dataset_get::space)).shape();
  const auto read_skeleton = [this, shape](Hid type, const Hyperslab& what, void* packed) {
    try {
      natively(h5().native.dataset.read,
               {type, space_for(what.count), space_for(shape, what), default_transfer(), packed});
    } catch (const LibraryFailure& failure) {
      // With no fill value HDF5 reads only what has storage, as this would have by now.
      Size stored_bytes = 0;
      Operation<Size*> size{dataset_get::storage_size, &stored_bytes};
      int defined = 1;
      h5().native.dataset.get(object_, as_any_operation(size), default_transfer(), nullptr);
      h5().H5Pfill_value_defined(get(dataset_get::creation_list), &defined);
      if (defined || stored_bytes > 0) throw;
      h5().H5Idec_ref(failure.stack);
    }
  };
  return {array, get(dataset_get::type), shape, read_skeleton, request};
}

void Dataset::read(const IoRequest& request) const {
  for (;;) {
    Array* array = staged();
    if (!array) return natively(h5().native.dataset.read, request);
    check_elements_are_readable();
    try {
      return transfer_for(*array, request).read();
    } catch (const StepFreed&) {
      // On a disk, a SWMR reader would get what has been written over it.
      if (!load_newer(*file())) throw;
    }
  }
}

void Dataset::note_write() const {
  const auto [entry, is_new] = file()->flushes.unflushed.try_emplace(binding_->address);
  if (!is_new) return;
  const Extent extent(get(dataset_get::space));
  entry->second = {path(), extent.shape(), stages_addresses(), extent.is_fixed()};
}

void Dataset::note_extent() const {
  if (!file()) return;
  for (auto* written : {&file()->flushes.unflushed, &file()->flushes.pending_steps}) {
    const auto entry = written->find(binding_->address);
    if (entry == written->end()) continue;
    const Extent extent(get(dataset_get::space));
    entry->second.shape = extent.shape();
    entry->second.is_fixed = extent.is_fixed();
  }
}

void Dataset::note_name() const {
  if (!file()) return;
  const auto entry = file()->flushes.unflushed.find(binding_->address);
  if (entry != file()->flushes.unflushed.end() && entry->second.path.empty()) {
    entry->second.path = path();
  }
}

void Dataset::write(const IoRequest& request, bool is_programs) const {
  if (file() && file()->writing && file()->process != ::getpid()) {
    refuse("a forked child cannot write to its parent's staged file. Write in the parent, or use ",
           "the mode `file` for the file.");
  }
  Array* array = array_to_write();
  if (array) note_write();
  if (array && stages_addresses()) return write_addresses(*array, request);
  if (array) {
    PutFunction put_box = put;
    if (!array->empty()) file()->write_behind.wait_all();
    if (is_programs && is_shallow()) {
      put_box = std::bind_front(&BorrowedPuts::lend, &file()->borrowed);
    } else if (array->empty() && !is_shared()) {
      put_box = std::bind_front(&WriteBehind::start, &file()->write_behind);
    }
    return transfer_for(*array, request).write(is_shared(), put_box);
  }
  if (is_shared() && h5().H5Sget_select_npoints(request.file_space) != 0 &&
      h5().H5Pget_external_count(get(dataset_get::creation_list)) == 0) {
    refuse("ranks that write a file together can write no variable-length data, no references to ",
           "regions, and no dataset of more than ", max_dims,
           " dimensions. Let one process write it.");
  }
  natively(h5().native.dataset.write, request);
}

void Dataset::truncate() const {
  if (!file()) return;
  file()->comm.barrier();
  Array* array = staged();
  file()->comm.barrier();
  ElementSource next = file()->private_source();
  file()->flushes.has_removed = true;
  if (!array) return;
  array->truncate(Box::whole(Extent(get(dataset_get::space)).shape()), std::move(next));
  file()->flushes.cleared.insert(binding_->address);
  note_write();
}

void Dataset::unstage() const {
  Array* array = staged();
  if (is_shared() || (array && !file()->writing)) {
    refuse("a staged dataset has no chunks and no offset in a file. Read and write its elements, ",
           "or use the mode `file` for it.");
  }
  if (!array) return;
  const Id type = get(dataset_get::type);
  const Dims shape = Extent(get(dataset_get::space)).shape();
  array->each_slab([&](const Box& box, void* elements) {
    natively(h5().native.dataset.write,
             {type, space_for(box.shape()), space_for(shape, hyperslab_of(box)), default_transfer(),
              elements});
  });
  array->truncate(std::nullopt, file()->private_source());
  file()->flushes.cleared.insert(binding_->address);
}

}  // namespace hetstage::hdf5
