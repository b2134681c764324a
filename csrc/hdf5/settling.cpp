#include "hdf5/settling.hpp"

#include "hdf5/ordinary.hpp"
#include "hdf5/space.hpp"

namespace hetstage::hdf5 {
namespace {

void put_again(const StoredArray& to, const Box& box, const hetstage_lease* held) {
  const hetstage_array* piece = nullptr;
  const std::int64_t* position = nullptr;
  for (int index = 0; must(hetstage_lease_piece(held, index, &piece, &position)) == 0; ++index) {
    Box part = box;
    for (std::size_t axis = 0; axis < box.ndim(); ++axis) {
      part.hi[axis] = (part.lo[axis] += position[axis]) + piece->shape[axis];
    }
    put(to.source, to.dtype, part,
        {static_cast<std::byte*>(piece->data), dims_at(piece->strides_bytes, box.ndim())});
  }
}

StoredArray left_on_disk(const File& file, const Listed& dataset) {
  Source source{.step = file.version, .shape = dataset.shape};
  source.on_disk = OnDisk{file.name.path, identity_of(file.name.path), dataset.address};
  StoredArray stored{dataset.address, dataset.array->dtype(), source};
  for (const auto& tile : dataset.array->tiles()) stored.boxes.push_back(tile.box);
  return stored;
}

}  // namespace

void restage(const std::vector<Listed>& datasets) {
  for (const Listed& dataset : datasets) {
    Array& array = *dataset.array;
    if (dataset.mode == Mode::file || !array.sources().front().on_disk) continue;
    array.each_slab([&](const Box& box, void* elements) {
      array.write(box, dense(elements, box.shape(), array.element_bytes()));
    });
    array.finish();
  }
}

void discard_puts(const File& file, const std::set<std::string>& staying) {
  std::vector<Source> sources = file.dropped;
  for (const auto& [address, array] : file.arrays) {
    std::ranges::copy(array.sources(), std::back_inserter(sources));
  }
  for (const Source& source : sources) {
    if (source.step == file.version && !staying.contains(source.name)) discard(source);
  }
}

std::vector<StoredArray> bring_together(File& file, const std::vector<Listed>& datasets) {
  struct Move {
    std::size_t array;
    Box box;
    Lease held;
  };
  std::vector<StoredArray> stored;
  std::vector<Move> moves;
  std::set<std::string> staying;
  for (const Listed& dataset : datasets) {
    const auto& [address, path, array, mode, shape, is_fixed] = dataset;
    if (mode == Mode::file) {
      stored.push_back(left_on_disk(file, dataset));
      continue;
    }
    const auto variable = file.variable_for(path);
    const Source* whole = array->whole_source(shape);
    const bool stays = whole && (variable ? whole->name == variable
                                          : whole->name.starts_with(file.name.key + "/./"));
    Source source = stays      ? *whole
                    : variable ? Source{*variable, file.version}
                               : file.private_source();
    if (!stays && (is_fixed || array->bounds().hi != shape)) source.shape = shape;
    if (stays && source.step == file.version) staying.insert(source.name);
    stored.push_back({address, array->dtype(), source});
    for (const auto& [box, owner] : array->tiles()) {
      stored.back().boxes.push_back(box);
      if (!stays) moves.push_back({stored.size() - 1, box, hold(array->sources()[owner], box)});
    }
  }
  discard_puts(file, staying);
  for (std::size_t next = 0; next < moves.size(); ++next) {
    const auto [array, box, held] = std::move(moves[next]);
    put_again(stored[array], box, held.get());
    if (next + 1 < moves.size() && moves[next + 1].array == array) continue;
    must(hetstage_finish(stage(), stored[array].source.name.c_str()));
  }
  return stored;
}

}  // namespace hetstage::hdf5
