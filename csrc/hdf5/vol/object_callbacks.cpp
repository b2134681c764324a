#include "hdf5/vol/object_callbacks.hpp"

#include <ranges>

#include "hdf5/datasets/dataset.hpp"
#include "hdf5/datasets/virtual_datasets.hpp"
#include "hdf5/files/driver.hpp"
#include "hdf5/library/file_format.hpp"
#include "hdf5/publish/flush.hpp"

namespace hetstage::hdf5 {
namespace {

/// A dataset's creation list, if that must change. Early allocation of one that is staged would
/// fill the skeleton. Others get it if parallel HDF5 would have given it to them.
Id with_adjusted_allocation(const File* file, Hid type, Hid space, Hid creation) {
  if (!file || !file->skeleton) return {};
  int time = 0;
  ok(h5().H5Pget_alloc_time(creation, &time));
  const bool is_early = time == early_allocation;
  const bool is_lone_rank = file->comm.uses_mpi() && !file->comm.is_parallel();
  if (!is_early && !(is_lone_rank && has_early_chunks_in_parallel(creation))) return {};
  if (dtype_to_stage(*file, type, space, creation).has_value() != is_early) return {};
  Id copy(h5().H5Pcopy(creation));
  ok(h5().H5Pset_alloc_time(copy, is_early ? default_allocation : early_allocation));
  return copy;
}

void transfer_one(const Dataset& dataset, IoRequest request, bool writes) {
  if (request.file_space == space_in_list) {
    refuse("a staged dataset takes no selection by H5S_PLIST. Pass a dataspace.");
  }
  Id whole, block;
  if (request.file_space == space_all) request.file_space = whole = dataset.get(dataset_get::space);
  if (request.memory_space == space_all) request.memory_space = request.file_space;
  if (request.memory_space == space_block) {
    request.memory_space = block = space_for({ok(h5().H5Sget_select_npoints(request.file_space))});
  }
  transfer_any(dataset, request, writes);
}

Status transfer_all(bool writes, std::size_t count, void** datasets, Hid* memory_types,
                    Hid* memory_spaces, Hid* file_spaces, Hid transfer, void** buffers) {
  const auto is_native = [&](std::size_t n) {
    const Dataset dataset(datasets[n]);
    return (writes ? dataset.writes_natively() : dataset.reads_natively()) &&
           !maps_staged_data(dataset, file_spaces[n]);
  };
  if (std::ranges::all_of(std::views::iota(std::size_t{0}, count), is_native)) {
    const auto call = writes ? h5().native.dataset.write : h5().native.dataset.read;
    return call(count, datasets, memory_types, memory_spaces, file_spaces, transfer, buffers,
                nullptr);
  }
  for (std::size_t n = 0; n < count; ++n) {
    transfer_one(Dataset(datasets[n]),
                 {memory_types[n], memory_spaces[n], file_spaces[n], transfer, buffers[n]}, writes);
  }
  return 0;
}

/// After a call by which a dataset's path may change, or become an alias. It may lead into any
/// file.
void forget_paths() {
  for (File& file : connector().files) file.has_known_paths = false;
}

/// From the object at `name`; "." is that object itself.
std::vector<std::string> datasets_under(void* object, int id_type, const char* name, Hid transfer) {
  std::vector<std::string> names;
  const Visitor note = [](Hid, const char* found, const ObjectInfo* info, void* list) {
    if (info->type == dataset_object)
      static_cast<std::vector<std::string>*>(list)->push_back(found);
    return 0;
  };
  const Location location = location_by_name(id_type, name);
  Operation<VisitObjects> visit{object_visit,
                                {by_name_index, increasing, info_basic, note, &names}};
  ok(h5().native.object.specific(object, &location, as_any_operation(visit), transfer, nullptr));
  return names;
}

}  // namespace

void* create_dataset(void* parent, const Location* location, const char* name, Hid linking,
                     Hid type, Hid space, Hid creation, Hid access, Hid transfer, void**) {
  const File* file = file_of_object(parent, location, transfer);
  const bool is_virtual = h5().H5Pget_layout(creation) == StorageLayout::mapped;
  if (is_virtual) check_sources_will_be_on_disk(file, parent, location->id_type, creation);
  const Id fit = with_adjusted_allocation(file, type, space, creation);
  OpenDataset made(ok(h5().native.dataset.create(parent, location, name, linking, type, space,
                                                 fit ? fit : creation, access, transfer, nullptr)));
  Dataset::begin(made.get(), space, creation);
  return made.release();
}

Status read_datasets(std::size_t count, void** datasets, Hid* memory_types, Hid* memory_spaces,
                     Hid* file_spaces, Hid transfer, void** buffers, void**) {
  return transfer_all(false, count, datasets, memory_types, memory_spaces, file_spaces, transfer,
                      buffers);
}

Status write_datasets(std::size_t count, void** datasets, Hid* memory_types, Hid* memory_spaces,
                      Hid* file_spaces, Hid transfer, void** buffers, void**) {
  return transfer_all(true, count, datasets, memory_types, memory_spaces, file_spaces, transfer,
                      buffers);
}

Status on_dataset_get(void* object, AnyOperation* operation, Hid transfer, void**) {
  if (operation->which == dataset_get::space) check_extent_is_known(Dataset(object));
  ok(h5().native.dataset.get(object, operation, transfer, nullptr));
  const bool wants_size = operation->which == dataset_get::storage_size;
  if (!wants_size && operation->which != dataset_get::space_status) return 0;
  const Dataset dataset(object);
  const Array* array = dataset.staged();
  if (!array) return 0;
  std::int64_t written = 0;
  for (const auto& tile : array->tiles()) written += tile.box.volume();
  if (wants_size) {
    Size& size = *arguments_of<Size*>(operation);
    size = std::max<Size>(size, written * array->element_bytes());
  } else {
    const auto all = h5().H5Sget_simple_extent_npoints(dataset.get(dataset_get::space));
    *arguments_of<int*>(operation) = written == all ? wholly_allocated : partly_allocated;
  }
  return 0;
}

Status on_dataset_specific(void* object, AnyOperation* operation, Hid transfer, void**) {
  const auto natively = [&] {
    return h5().native.dataset.specific(object, operation, transfer, nullptr);
  };
  if (connector().files.empty()) return natively();
  if (operation->which == dataset_flush) return flush({object, dataset_id}, true, natively);
  if (operation->which == dataset_refresh) return refresh({object, dataset_id}, natively);
  const Dataset dataset(object);
  const Extent before(dataset.get(dataset_get::space));
  ok(natively());
  dataset.note_extent();
  const Size* after = arguments_of<const Size*>(operation);
  if (!std::equal(before.now.begin(), before.now.end(), after, std::less_equal()))
    dataset.truncate();
  return 0;
}

Status on_dataset_optional(void* object, AnyOperation* operation, Hid transfer, void**) {
  if (!connector().files.empty()) {
    const Dataset dataset(object);
    // Staged elements have no offset, as those of chunked datasets have none.
    if (operation->which == dataset_optional::offset) {
      if (dataset.staged()) return **static_cast<Size**>(operation->arguments) = no_address, 0;
    } else if (operation->which != dataset_optional::vlen_size) {
      dataset.unstage();
    }
  }
  return h5().native.dataset.optional(object, operation, transfer, nullptr);
}

Status on_group_specific(void* object, AnyOperation* operation, Hid transfer, void**) {
  const auto natively = [&] {
    return h5().native.group.specific(object, operation, transfer, nullptr);
  };
  if (operation->which == group_flush) return flush({object, group_id}, true, natively);
  if (operation->which == group_refresh) return refresh({object, group_id}, natively);
  forget_paths();  // It mounts or unmounts a file.
  return natively();
}

Status create_link(AnyOperation* operation, void* at, const Location* location, Hid creation,
                   Hid access, Hid transfer, void**) {
  if (operation->which != link_create_hard) forget_paths();
  return h5().native.link.create(operation, at, location, creation, access, transfer, nullptr);
}

Status move_link(void* from, const Location* from_location, void* to, const Location* to_location,
                 Hid creation, Hid access, Hid transfer, void**) {
  forget_paths();
  return h5().native.link.move(from, from_location, to, to_location, creation, access, transfer,
                               nullptr);
}

Status on_link_specific(void* from, const Location* location, AnyOperation* operation, Hid transfer,
                        void**) {
  const LinksWithDriver links(from, *location);
  // The path may lead into any file.
  for (File& file : connector().files) file.flushes.has_removed |= operation->which == link_delete;
  return h5().native.link.specific(from, location, operation, transfer, nullptr);
}

Status on_object_specific(void* from, const Location* location, AnyOperation* operation,
                          Hid transfer, void**) {
  const LinksWithDriver links(from, *location);
  const auto natively = [&] {
    return h5().native.object.specific(from, location, operation, transfer, nullptr);
  };
  if (operation->which == object_flush) return flush({from, location->id_type}, true, natively);
  if (operation->which == object_refresh) return refresh({from, location->id_type}, natively);
  const Status status = natively();
  if (status < 0 || operation->which != object_change_count) return status;
  if (File* file = file_of_object(from, location, transfer)) {
    file->pin(info_at(from, location, transfer).address, arguments_of<int>(operation));
  }
  return status;
}

Status copy_object(void* from, const Location* from_location, const char* from_name, void* to,
                   const Location* to_location, const char* to_name, Hid copying, Hid linking,
                   Hid transfer, void**) {
  auto& files = connector().files;
  forget_paths();
  unsigned flags = 0;
  ok(h5().H5Pget_copy_object(copying, &flags));
  File* target = file_of_object(to, to_location, transfer);
  if (flags & copy_expands_references) {
    const Location original = location_by_name(from_location->id_type, from_name);
    const File* source = file_of_object(from, &original, transfer);
    const auto is_affected = [&](const File& file) {
      return !file.arrays.empty() &&
             (&file == source || &file == target || flags & copy_expands_external_links);
    };
    if (std::ranges::any_of(files, is_affected)) {
      refuse("a copy cannot follow references from or to a staged file. Copy their targets.");
    }
  }
  if (target) target->comm.barrier();
  ok(h5().native.object.copy(from, from_location, from_name, to, to_location, to_name, copying,
                             linking, transfer, nullptr));
  if (files.empty()) return 0;
  // HDF5 has copied the skeletons. The same path leads to each original, through any link.
  for (const auto& name : datasets_under(to, to_location->id_type, to_name, transfer)) {
    const auto below = [&](const char* top) { return name == "." ? top : text(top, '/', name); };
    const OpenDataset made = open_dataset(to, to_location->id_type, below(to_name));
    const Dataset copy = Dataset::begin(made.get());
    const OpenDataset found = open_dataset(from, from_location->id_type, below(from_name));
    const Dataset original(found.get());
    const Array* array = original.staged();
    if (!array) continue;
    original.check_elements_are_readable();
    const Id type = copy.get(dataset_get::type);
    // As in HDF5, references are null in another file.
    if (original.file() != copy.file() && h5().H5Tget_class(type) == TypeClass::reference) continue;
    const Dims shape = Extent(copy.get(dataset_get::space)).shape();
    array->each_slab([&](const Box& box, void* elements) {
      copy.write(
          {type, space_for(box.shape()), space_for(shape, hyperslab_of(box)), transfer, elements},
          false);
    });
  }
  if (target) target->comm.barrier();
  return 0;
}

}  // namespace hetstage::hdf5
