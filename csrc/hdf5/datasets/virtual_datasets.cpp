#include "hdf5/datasets/virtual_datasets.hpp"

#include <filesystem>

#include "hdf5/files/lookup.hpp"

namespace hetstage::hdf5 {
namespace {

constexpr int max_nesting = 32;

void check_nesting(int depth) {
  if (depth < max_nesting) return;
  refuse("virtual datasets map each other in a circle, or over ", max_nesting,
         " deep. Map their sources directly.");
}

std::string mapped_name(decltype(Library::H5Pget_virtual_filename) get, Hid list, std::size_t n) {
  std::string name(ok(get(list, n, nullptr, 0)), 0);
  ok(get(list, n, name.data(), name.size() + 1));
  return name;
}

std::string name_of_file(void* object, int id_type) {
  char name[4096];
  std::size_t length = 0;
  Operation<GetFileName> get{file_get_name, {id_type, {sizeof name, name, &length}}};
  ok(h5().native.file.get(object, as_any_operation(get), default_transfer(), nullptr));
  return name;
}

bool is_writable(const Dataset& dataset) {
  const Location self{dataset_id};
  void* file = nullptr;
  Operation<void**> find{object_get_file, &file};
  ok(h5().native.object.get(dataset.object(), &self, as_any_operation(find), default_transfer(),
                            nullptr));
  unsigned flags = 0;
  Operation<unsigned*> get{file_get_intent, &flags};
  ok(h5().native.file.get(file, as_any_operation(get), default_transfer(), nullptr));
  return flags & access_write;
}

/// Whether the way to a dataset that cannot be opened ends at a link, which may be to a staged
/// file.
bool leaves_its_file(const std::string& path, const std::filesystem::path& dataset) {
  const SilenceErrors quiet;
  const Hid opened = h5().H5Fopen(path.c_str(), 0, native_access_list());
  if (opened < 0) return h5().H5Eclear2(default_stack), false;
  const Id file(opened);
  std::filesystem::path way;
  for (const auto& part : dataset.relative_path()) {
    if (h5().H5Lexists(file, (way /= part).c_str(), default_list) == 0) return false;
  }
  return true;
}

/// Where HDF5 looks for sources, in order.
std::vector<std::filesystem::path> source_folders(const Dataset& dataset) {
  const auto origin =
      std::filesystem::absolute(name_of_file(dataset.object(), dataset_id)).parent_path();
  char own[4096] = {};
  ok(h5().H5Pget_virtual_prefix(dataset.get(dataset_get::access_list), own, sizeof own));
  const char* set = std::getenv("HDF5_VDS_PREFIX");
  std::istringstream prefixes(text(set ? set : "", ':', own));
  std::vector<std::filesystem::path> folders;
  for (std::string prefix; std::getline(prefixes, prefix, ':');) {
    if (prefix.starts_with("${ORIGIN}")) prefix.replace(0, 9, origin);
    if (!prefix.empty()) folders.push_back(prefix);
  }
  folders.insert(folders.end(), {origin, "."});
  return folders;
}

bool is_there(const std::string& path) {
  if (::access(path.c_str(), F_OK) == 0) return true;
  const auto name = staged_name(path);
  const auto is_it = [&](const File& file) { return file.name.path == name->path; };
  return name && (std::ranges::any_of(connector().files, is_it) || has_version(*name));
}

/// "." for the dataset's own. One that is nowhere yet is expected in the first place.
std::string source_file(const Dataset& dataset, Hid creation, std::size_t mapping) {
  const std::filesystem::path name = mapped_name(h5().H5Pget_virtual_filename, creation, mapping);
  if (name == "." || (name.is_absolute() && (is_there(name) || staged_name(name)))) return name;
  const auto folders = source_folders(dataset);
  for (const auto& folder : folders) {
    const std::string path = folder / (name.is_absolute() ? name.filename() : name);
    if (is_there(path)) return path;
  }
  return folders.front() / name;
}

std::size_t count_mappings(Hid creation) {
  std::size_t count = 0;
  ok(h5().H5Pget_virtual_count(creation, &count));
  return count;
}

/// The source of one mapping, opened through the connector.
class VirtualSource {
 public:
  VirtualSource(const Dataset& dataset, const std::string& path, const std::string& name,
                bool writes) {
    if (path == ".") {
      own_ = open_dataset(dataset.object(), dataset_id, "/" + name);
    } else {
      file_ = Id(h5().H5Fopen(path.c_str(), writes ? access_write : 0, default_list));
      other_ = Id(h5().H5Dopen2(file_, name.c_str(), default_list));
      const Location self{file_id};
      if (const File* source =
              file_of_object(ok(h5().H5VLobject(file_)), &self, default_transfer())) {
        keep_link_target_open({dataset.object(), dataset_id}, *source);
      }
    }
  }
  Dataset dataset() const { return Dataset(own_ ? own_.get() : ok(h5().H5VLobject(other_))); }

 private:
  Id file_, other_;
  OpenDataset own_;
};

bool is_unlimited(Hid mapped) {
  const SilenceErrors quiet;
  return h5().H5Sget_select_npoints(mapped) < 0;
}

bool may_intersect(Hid file_space, Hid mapped) {
  if (file_space <= space_in_list || is_unlimited(mapped)) return true;
  Size first[32], last[32];
  if (ok(h5().H5Sget_select_npoints(file_space)) == 0) return false;
  ok(h5().H5Sget_select_bounds(file_space, first, last));
  return ok(h5().H5Sselect_intersect_block(mapped, first, last));
}

bool reaches_staged_data(const Dataset& dataset, Hid file_space, int depth);

bool has_staged_source(const Dataset& dataset, Hid creation, std::size_t mapping, int depth) {
  const std::string path = source_file(dataset, creation, mapping);
  if (path == "." && dataset.file()) return true;
  const auto name = path == "." ? std::nullopt : staged_name(path);
  if (name && name->mode != Mode::file) return true;
  if (path != "." && !is_there(path)) return false;
  if (path != "." && !name && read_placeholder(path)) {
    refuse("the source ", in_quotes(path), " of a virtual dataset is staged, but matches none of ",
           "this program's patterns. Add it to them.");
  }
  const std::string inner = mapped_name(h5().H5Pget_virtual_dsetname, creation, mapping);
  std::optional<VirtualSource> source;
  try {
    const SilenceErrors quiet;
    source.emplace(dataset, path, inner, false);
  } catch (const LibraryFailure& failure) {
    h5().H5Idec_ref(failure.stack);
    // HDF5 takes what it cannot open for missing. That is right only if no writer or link is at
    // fault.
    return name ||
           leaves_its_file(path == "." ? name_of_file(dataset.object(), dataset_id) : path, inner);
  }
  if (source->dataset().file() || reaches_staged_data(source->dataset(), space_all, depth + 1))
    return true;
  dataset.plain_mappings().insert(mapping);
  return false;
}

bool reaches_staged_data(const Dataset& dataset, Hid file_space, int depth) {
  if (!dataset.is_virtual()) return false;
  check_nesting(depth);
  const Id creation = dataset.get(dataset_get::creation_list);
  for (std::size_t mapping = 0, all = count_mappings(creation); mapping < all; ++mapping) {
    if (!dataset.plain_mappings().contains(mapping) &&
        may_intersect(file_space, Id(h5().H5Pget_virtual_vspace(creation, mapping))) &&
        has_staged_source(dataset, creation, mapping, depth)) {
      return true;
    }
  }
  return false;
}

void transfer_nested(const Dataset& dataset, const IoRequest& request, bool writes, int depth);

void transfer_mapping(const Dataset& dataset, Hid creation, std::size_t mapping,
                      const IoRequest& request, bool writes, int depth) {
  const Id mapped(h5().H5Pget_virtual_vspace(creation, mapping));
  if (!may_intersect(request.file_space, mapped)) return;
  const Id in_memory(
      h5().H5Sselect_project_intersection(request.file_space, request.memory_space, mapped));
  if (ok(h5().H5Sget_select_npoints(in_memory)) == 0) return;

  const std::string path = source_file(dataset, creation, mapping);
  // As in HDF5, a source that is missing reads as the fill value, unless a writer is to be awaited.
  if (!writes && path != "." && !is_there(path) && !(staged_name(path) && wait_seconds() > 0))
    return;
  const std::string name = mapped_name(h5().H5Pget_virtual_dsetname, creation, mapping);
  const VirtualSource opened(dataset, path, name, writes);
  const Dataset source = opened.dataset();

  // A mapping is stored without the extent of its source.
  const Id selected = source.get(dataset_get::space);
  const Id stored(h5().H5Pget_virtual_srcspace(creation, mapping));
  if (h5().H5Sget_select_type(stored) != SelectionType::all) {
    if (Extent(stored).now.size() != Extent(selected).now.size()) {
      refuse("the source ", in_quotes(name),
             " of a virtual dataset has another rank than is mapped.");
    }
    ok(h5().H5Sselect_copy(selected, stored));
  }
  const Id in_source(h5().H5Sselect_project_intersection(mapped, selected, request.file_space));
  transfer_nested(source,
                  {request.memory_type, in_memory, in_source, request.transfer, request.buffer},
                  writes, depth + 1);
}

/// Projections would lose the order of points.
void transfer_points(const Dataset& dataset, const IoRequest& request, bool writes, int depth) {
  const SpaceSelection in_file(request.file_space), in_memory(request.memory_space);
  const std::int64_t element_bytes = h5().H5Tget_size(request.memory_type);
  const StridedView memory = dense(request.buffer, in_memory.shape(), element_bytes);
  const Dims origin(in_memory.shape().size());
  std::vector<std::byte> packed(in_file.count() * element_bytes);
  in_memory.pack(memory, origin, packed.data(), element_bytes);
  in_file.each_row([&](const Box& row, std::int64_t before) {
    transfer_nested(
        dataset,
        {request.memory_type, space_for(row.shape()), space_for(in_file.shape(), hyperslab_of(row)),
         request.transfer, packed.data() + before * element_bytes},
        writes, depth + 1);
  });
  if (!writes) in_memory.unpack(packed.data(), memory, origin, element_bytes);
}

void fill_selection(Hid creation, const IoRequest& request) {
  int defined = 0;
  ok(h5().H5Pfill_value_defined(creation, &defined));
  if (!defined) return;
  std::vector<char> fill(h5().H5Tget_size(request.memory_type));
  ok(h5().H5Pget_fill_value(creation, request.memory_type, fill.data()));
  ok(h5().H5Dfill(fill.data(), request.memory_type, request.buffer, request.memory_type,
                  request.memory_space));
}

std::int64_t count_mapped(Hid creation, Hid file_space) {
  std::int64_t count = 0;
  for (std::size_t mapping = 0, all = count_mappings(creation); mapping < all; ++mapping) {
    const Id mapped(h5().H5Pget_virtual_vspace(creation, mapping));
    count += ok(h5().H5Sget_select_npoints(
        Id(h5().H5Sselect_project_intersection(file_space, file_space, mapped))));
  }
  return count;
}

void transfer_nested(const Dataset& dataset, const IoRequest& request, bool writes, int depth) {
  if (!maps_staged_data(dataset, request.file_space)) {
    return writes ? dataset.write(request, depth == 0) : dataset.read(request);
  }
  check_nesting(depth);
  check_extent_is_known(dataset);
  if (!transform_of(request.transfer).empty()) {
    refuse("a virtual dataset with staged sources takes no data transform. Use its sources.");
  }
  const auto count = SpaceSelection(request.file_space).count();
  check_counts(count, SpaceSelection(request.memory_space).count());
  if (h5().H5Sget_select_type(request.file_space) == SelectionType::points) {
    return transfer_points(dataset, request, writes, depth);
  }
  const Id creation = dataset.get(dataset_get::creation_list);
  if (writes && count_mapped(creation, request.file_space) != count)
    refuse("a write must lie within a virtual dataset's mappings.");
  if (writes && !is_writable(dataset))
    refuse("the virtual dataset's file is open only for reading.");
  if (!writes) fill_selection(creation, request);
  for (std::size_t mapping = 0, all = count_mappings(creation); mapping < all; ++mapping) {
    transfer_mapping(dataset, creation, mapping, request, writes, depth);
  }
}

}  // namespace

bool maps_staged_data(const Dataset& dataset, Hid file_space) {
  return reaches_staged_data(dataset, file_space, 0);
}

void check_sources_will_be_on_disk(const File* file, void* parent, int id_type, Hid creation) {
  if (file && file->name.mode == Mode::memory) return;
  const std::filesystem::path own = name_of_file(parent, id_type);
  for (std::size_t mapping = 0, all = count_mappings(creation); mapping < all; ++mapping) {
    const std::string path = mapped_name(h5().H5Pget_virtual_filename, creation, mapping);
    const std::string inner = mapped_name(h5().H5Pget_virtual_dsetname, creation, mapping);
    const auto name = staged_name(path == "." ? own : own.parent_path() / path);
    if (!name || (path == "." && !(file && file->skeleton)) ||
        name->rule_for(inner.starts_with('/') ? inner : "/" + inner).mode != Mode::memory) {
      continue;
    }
    refuse("a virtual dataset in the ordinary file ", in_quotes(own.native()), " cannot map ",
           in_quotes(inner), " of ", in_quotes(name->key),
           ", which is only in memory: other programs would read fill values. Stage both in the "
           "mode `memory`, or use `both` for the source.");
  }
}

void check_extent_is_known(const Dataset& dataset) {
  if (!dataset.is_virtual()) return;
  const Id creation = dataset.get(dataset_get::creation_list);
  for (std::size_t mapping = 0, all = count_mappings(creation); mapping < all; ++mapping) {
    if (!is_unlimited(Id(h5().H5Pget_virtual_vspace(creation, mapping)))) continue;
    if (!maps_staged_data(dataset)) return;
    refuse(
        "an unlimited virtual dataset cannot have staged sources. Use the mode `file` for them.");
  }
}

void transfer_any(const Dataset& dataset, const IoRequest& request, bool writes) {
  transfer_nested(dataset, request, writes, 0);
}

}  // namespace hetstage::hdf5
