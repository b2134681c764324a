#include "hdf5/datasets/dataset_list.hpp"

#include "hdf5/datasets/references.hpp"
#include "hdf5/files/driver.hpp"
#include "hdf5/library/dataspace.hpp"
#include "hdf5/library/dtypes.hpp"

namespace hetstage::hdf5 {
namespace {

/// The array of a dataset, with all that any rank has written. Null if there is nothing.
Array* final_array(File& file, Size address, Hid skeleton) {
  if (file.comm.is_parallel() && !file.arrays.contains(address)) {
    const ElementSource overlay = file.overlay_for(address);
    // The overlay may be of an earlier dataset at this address.
    const StepInfo info = step_info(overlay);
    const Id type = info ? Id(h5().H5Dget_type(object_at(skeleton, address))) : Id();
    if (info && (dtype_for(type, true) || is_standard_reference(type))) {
      file.arrays.try_emplace(address, info->dtype, overlay);
    }
  }
  const auto found = file.arrays.find(address);
  if (found == file.arrays.end()) return nullptr;
  if (file.comm.is_parallel()) found->second.merge_other_ranks();
  return found->second.empty() ? nullptr : &found->second;
}

std::vector<ListedDataset> reachable_datasets(const File& file, Hid skeleton) {
  auto all = datasets_below(skeleton);
  std::set<Size> found;
  for (const ListedDataset& listed : all) found.insert(listed.address);
  for (const auto& [address, count] : file.unlinked.pins) {
    if (count <= 0) continue;
    for (const ListedDataset& listed : datasets_below(object_at(skeleton, address))) {
      if (found.insert(listed.address).second) all.push_back({listed.address});
    }
  }
  return all;
}

void describe(ListedDataset& listed, const File& file, Hid dataset) {
  const Extent extent(Id(h5().H5Dget_space(dataset)));
  listed.mode = file.name.rule_for(listed.path).mode;
  listed.shape = extent.shape();
  listed.is_fixed = extent.is_fixed();
}

/// From the writer's own notes, if those are complete. That spares opening the skeleton again.
std::optional<std::vector<ListedDataset>> noted_datasets(File& file) {
  if (!file.has_known_paths || file.comm.is_parallel() || file.flushes.count > 0 ||
      file.flushes.has_removed) {
    return std::nullopt;
  }
  std::vector<ListedDataset> staged;
  for (const auto& [address, written] : file.flushes.unflushed) {
    if (!written.path.starts_with('/')) return std::nullopt;
    Array& array = file.arrays.at(address);
    if (array.empty()) continue;
    staged.push_back({address, written.path, &array, file.name.rule_for(written.path).mode,
                      written.shape, written.is_fixed});
  }
  return staged;
}

}  // namespace

std::vector<ListedDataset> datasets_below(Hid top) {
  const Visitor note = [](Hid, const char* name, const ObjectInfo* info, void* list) {
    if (info->type != dataset_object) return 0;
    static_cast<std::vector<ListedDataset>*>(list)->push_back(
        {info->address, std::string("/") + name});
    return 0;
  };
  std::vector<ListedDataset> all;
  ok(h5().H5Ovisit3(top, by_name_index, increasing, note, &all, info_basic));
  return all;
}

std::vector<ListedDataset> staged_datasets(File& file) {
  if (auto noted = noted_datasets(file)) return std::move(*noted);
  std::vector<ListedDataset> staged;
  if (file.arrays.empty() && !file.comm.is_parallel()) return staged;
  const DriverTarget opening(file);
  const unsigned access = file.comm.is_parallel() ? access_write : 0;
  Id skeleton(h5().H5Fopen(file.name.path.c_str(), access, with_driver(native_access_list())));
  std::set<Size> living;
  for (ListedDataset& listed : reachable_datasets(file, skeleton)) {
    living.insert(listed.address);
    if (!(listed.array = final_array(file, listed.address, skeleton))) continue;
    const Id dataset = object_at(skeleton, listed.address);
    describe(listed, file, dataset);
    if (file.comm.is_parallel() && has_references(Id(h5().H5Dget_type(dataset)))) {
      write_elements(listed, skeleton);
    } else {
      staged.push_back(std::move(listed));
    }
  }
  skeleton.close();
  for (const auto& [address, array] : file.arrays) {
    if (!living.contains(address)) file.unlinked.lost.push_back(address);
  }
  return staged;
}

std::vector<ListedDataset> arrays_in(
    File& file, Hid copy, const std::function<void(const ListedDataset&, Hid dataset)>& visit) {
  std::vector<ListedDataset> staged;
  for (ListedDataset& listed : reachable_datasets(file, copy)) {
    const auto found = file.arrays.find(listed.address);
    if (found == file.arrays.end() || found->second.empty()) continue;
    listed.array = &found->second;
    const Id dataset = object_at(copy, listed.address);
    describe(listed, file, dataset);
    visit(listed, dataset);
    staged.push_back(std::move(listed));
  }
  return staged;
}

void write_elements(const ListedDataset& listed, Hid into) {
  Id dataset = object_at(into, listed.address);
  write_elements(*listed.array, listed.array->boxes(), dataset);
  dataset.close();
}

void write_elements(const Array& array, std::vector<Box> boxes, Hid dataset) {
  const Id type(h5().H5Dget_type(dataset));
  const Dims shape = Extent(Id(h5().H5Dget_space(dataset))).shape();
  // Under SWMR a dataset's extent is flushed on its own, and so may be behind its elements.
  for (Box& box : boxes) box = intersection(box, Box::whole(shape));
  std::erase_if(boxes, [](const Box& box) { return box.empty(); });
  array.each_slab(std::move(boxes), [&](const Box& box, void* elements) {
    const Id in_file = space_for(shape, hyperslab_of(box));
    if (is_standard_reference(type)) {
      write_references(dataset, in_file, std::span(static_cast<Size*>(elements), box.volume()));
    } else {
      ok(h5().H5Dwrite(dataset, type, space_for(box.shape()), in_file, default_list, elements));
    }
  });
}

}  // namespace hetstage::hdf5
