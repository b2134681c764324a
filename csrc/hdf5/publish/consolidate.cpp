#include "hdf5/publish/consolidate.hpp"

#include "hdf5/arrays/disk_reads.hpp"
#include "hdf5/library/dataspace.hpp"

namespace hetstage::hdf5 {
namespace {

void put_leased(const StoredArray& to, const Box& box, const hetstage_lease* held) {
  const hetstage_array* piece = nullptr;
  const std::int64_t* position = nullptr;
  for (int index = 0; check_status(hetstage_lease_piece(held, index, &piece, &position)) == 0;
       ++index) {
    Box part = box;
    for (std::size_t axis = 0; axis < box.ndim(); ++axis) {
      part.hi[axis] = (part.lo[axis] += position[axis]) + piece->shape[axis];
    }
    put(to.source, to.dtype, part,
        {static_cast<std::byte*>(piece->data), dims_at(piece->strides_bytes, box.ndim())});
  }
}

ElementSource copy_to_one_source(File& file, const ListedDataset& dataset) {
  const Array& array = *dataset.array;
  StoredArray copy{dataset.address, array.dtype(), file.private_source()};
  if (dataset.is_fixed || array.bounds().hi != dataset.shape) copy.source.shape = dataset.shape;
  for (const auto& tile : array.tiles()) {
    put_leased(copy, tile.box, lease_box(array.source_of(tile), tile.box).get());
  }
  check_status(hetstage_finish(stage(), copy.source.name.c_str()));
  return copy.source;
}

StoredArray left_on_disk(const File& file, const ListedDataset& dataset) {
  ElementSource source{.step = file.version, .shape = dataset.shape};
  source.on_disk = OnDisk{file.name.path, identity_of(file.name.path), dataset.address};
  return {dataset.address, dataset.array->dtype(), source, dataset.array->boxes()};
}

}  // namespace

void restage(Array& array) {
  if (!array.is_partly_on_disk()) return;
  array.each_slab([&](const Box& box, void* elements) {
    array.write(box, dense(elements, box.shape(), array.element_bytes()));
  });
  array.finish();
}

std::vector<StoredArray> consolidate_datasets(File& file,
                                              const std::vector<ListedDataset>& datasets,
                                              wire::FileChanges& changes) {
  std::set<std::string> retired;
  const auto retire = [&](const ElementSource& source) {
    if (file.has_put(source)) retired.insert(source.name);
  };
  std::ranges::for_each(file.dropped, retire);
  for (const auto& [address, array] : file.arrays) std::ranges::for_each(array.sources(), retire);

  std::vector<StoredArray> stored;
  for (const ListedDataset& dataset : datasets) {
    const Array& array = *dataset.array;
    if (dataset.mode == Mode::file) {
      stored.push_back(left_on_disk(file, dataset));
      continue;
    }
    const auto variable = file.variable_for(dataset.path);
    const ElementSource* whole = array.whole_source(dataset.shape);
    const auto has_its_name = [&](const ElementSource& source) {
      return variable ? source.name == variable : source.name.starts_with(file.name.key + "/./");
    };
    // An earlier version goes on using its steps under their names.
    ElementSource source = whole && (has_its_name(*whole) || file.has_put(*whole))
                               ? *whole
                               : copy_to_one_source(file, dataset);
    if (file.has_put(source)) retired.erase(source.name);
    if (!has_its_name(source)) {
      const std::string name = variable ? *variable : file.private_source().name;
      changes.renamed.push_back({std::exchange(source.name, name), name});
    }
    stored.push_back({dataset.address, array.dtype(), source, array.boxes()});
  }
  changes.retired.assign(retired.begin(), retired.end());
  return stored;
}

}  // namespace hetstage::hdf5
