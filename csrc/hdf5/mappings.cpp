#include "hdf5/mappings.hpp"

#include <filesystem>

namespace hetstage::hdf5 {
namespace {

constexpr int max_nesting = 32;

std::string mapped_name(decltype(Library::H5Pget_virtual_filename) get, Hid list, std::size_t n) {
  std::string name(ok(get(list, n, nullptr, 0)), 0);
  ok(get(list, n, name.data(), name.size() + 1));
  return name;
}

std::string name_of_file(const Dataset& dataset) {
  char name[4096];
  std::size_t length = 0;
  Operation<GetFileName> get{file_get_name, {dataset_id, {sizeof name, name, &length}}};
  ok(h5().native.file.get(dataset.object(), erased(get), default_transfer(), nullptr));
  return name;
}

/// Where HDF5 looks for sources, in order.
std::vector<std::filesystem::path> source_folders(const Dataset& dataset) {
  const auto origin = std::filesystem::absolute(name_of_file(dataset)).parent_path();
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
  return name && (std::ranges::any_of(connector().files, is_it) || has_version(name->key));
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

void read_nested(const Dataset& dataset, const Request& request, int depth);

void read_mapping(const Dataset& dataset, Hid creation, std::size_t mapping, const Request& request,
                  int depth) {
  const Id mapped(h5().H5Pget_virtual_vspace(creation, mapping));
  const Id in_memory(
      h5().H5Sselect_project_intersection(request.file_space, request.memory_space, mapped));
  if (ok(h5().H5Sget_select_npoints(in_memory)) == 0) return;

  const std::string path = source_file(dataset, creation, mapping);
  // As in HDF5, a source that is missing reads as the fill value, unless a writer is to be awaited.
  if (path != "." && !is_there(path) && !(staged_name(path) && wait_seconds() > 0)) return;
  const std::string name = mapped_name(h5().H5Pget_virtual_dsetname, creation, mapping);
  const Id file = path == "." ? Id() : Id(h5().H5Fopen(path.c_str(), 0, default_list));
  const Id other = file ? Id(h5().H5Dopen2(file, name.c_str(), default_list)) : Id();
  const OpenDataset own = file ? nullptr : open_dataset(dataset.object(), dataset_id, "/" + name);
  const Dataset source(file ? ok(h5().H5VLobject(other)) : own.get());

  // A mapping is stored without the extent of its source.
  const Id selected = source.get(dataset_get::space);
  const Id stored(h5().H5Pget_virtual_srcspace(creation, mapping));
  if (h5().H5Sget_select_type(stored) != Selected::all) {
    if (Extent(stored).now.size() != Extent(selected).now.size()) {
      refuse("the source ", in_quotes(name),
             " of a virtual dataset has another rank than is mapped.");
    }
    ok(h5().H5Sselect_copy(selected, stored));
  }
  const Id in_source(h5().H5Sselect_project_intersection(mapped, selected, request.file_space));
  read_nested(source, {request.memory_type, in_memory, in_source, request.transfer, request.buffer},
              depth + 1);
}

void read_nested(const Dataset& dataset, const Request& request, int depth) {
  if (!maps_staged_files(dataset)) return dataset.read(request);
  if (depth == max_nesting) refuse("virtual datasets map each other in a circle.");
  check_extent_is_known(dataset);
  const Choice in_file(request.file_space);
  if (in_file.count() == 0) return;
  if (h5().H5Sget_select_type(request.file_space) == Selected::points) {
    refuse("points cannot be selected in a virtual dataset with staged sources. Select slices.");
  }
  const Id creation = dataset.get(dataset_get::creation_list);
  int defined = 0;
  ok(h5().H5Pfill_value_defined(creation, &defined));
  if (defined) {
    std::vector<char> fill(h5().H5Tget_size(request.memory_type));
    ok(h5().H5Pget_fill_value(creation, request.memory_type, fill.data()));
    ok(h5().H5Dfill(fill.data(), request.memory_type, request.buffer, request.memory_type,
                    request.memory_space));
  }
  for (std::size_t mapping = 0, all = count_mappings(creation); mapping < all; ++mapping) {
    read_mapping(dataset, creation, mapping, request, depth);
  }
}

}  // namespace

bool maps_staged_files(const Dataset& dataset) {
  if (!dataset.is_virtual()) return false;
  const Id creation = dataset.get(dataset_get::creation_list);
  for (std::size_t mapping = 0; mapping < count_mappings(creation); ++mapping) {
    const std::string path = source_file(dataset, creation, mapping);
    const auto name = path == "." ? std::nullopt : staged_name(path);
    if (name ? name->mode != Mode::file : path == "." && dataset.file()) return true;
  }
  return false;
}

void check_extent_is_known(const Dataset& dataset) {
  if (!dataset.is_virtual()) return;
  const Id creation = dataset.get(dataset_get::creation_list);
  for (std::size_t mapping = 0, all = count_mappings(creation); mapping < all; ++mapping) {
    if (h5().H5Sget_select_npoints(Id(h5().H5Pget_virtual_vspace(creation, mapping))) >= 0)
      continue;
    if (!maps_staged_files(dataset)) return;
    refuse(
        "an unlimited virtual dataset cannot have staged sources. Use the mode `file` for them.");
  }
}

void read_any(const Dataset& dataset, const Request& request) { read_nested(dataset, request, 0); }

}  // namespace hetstage::hdf5
