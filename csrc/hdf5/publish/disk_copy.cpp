#include "hdf5/publish/disk_copy.hpp"

#include <ranges>

#include "base/files.hpp"
#include "hdf5/arrays/disk_reads.hpp"
#include "hdf5/library/dataspace.hpp"
#include "hdf5/publish/disk_file.hpp"
#include "hdf5/service/file_io.hpp"

namespace hetstage::hdf5 {
namespace {

constexpr Size least_room_bytes = 64 << 10;
constexpr auto layout_message = HeaderMessage::Type::layout;

/// Programs that have the file open for reading must not stop its writer.
Id open_unlocked(const std::string& path, unsigned flags) {
  const Id access = native_access_list();
  ok(h5().H5Pset_file_locking(access, false, true));
  return Id(h5().H5Fopen(path.c_str(), flags, access));
}

/// Then writing elements to it would change the skeleton's own chunks or their index.
bool has_storage(Hid dataset) {
  return h5().H5Dget_storage_size(dataset) > 0 &&
         h5().H5Pget_layout(Id(h5().H5Dget_create_plist(dataset))) != StorageLayout::compact;
}

bool needs_early_mark(const File& file, Hid dataset) {
  return file.comm.uses_mpi() &&
         has_early_chunks_in_parallel(Id(h5().H5Dget_create_plist(dataset)));
}

}  // namespace

void DiskCopy::update(File& file, const FlushRecord& record) {
  Boxes written = std::exchange(ahead_, {});
  std::int64_t new_bytes = 0;
  for (const auto& [address, dtype, source, boxes] : record.layers) {
    for (const Box& box : boxes) {
      written[address].push_back(box);
      new_bytes += box.volume() * size_of_dtype(dtype);
    }
  }
  // The first flush with elements may well be the last, as netCDF's is.
  const bool leaves_room = std::exchange(element_bytes_, element_bytes_ + new_bytes) > 0 ||
                           (file.flushes.count > 1 && new_bytes == 0);
  const bool is_intact = !std::exchange(file.flushes.has_removed, false) &&
                         file.flushes.cleared.empty() && !identity_.empty() &&
                         identity_of(file.name.path) == identity_;
  if (is_intact && record.patches.empty() && written.empty()) return;
  if (is_intact && can_update(file, written)) {
    write_metadata(file, record.patches);
    if (!write_boxes(file, written)) rewrite(file, false);
  } else {
    rewrite(file, leaves_room);
  }
  touch(file.name.path);
  identity_ = identity_of(file.name.path);
}

bool DiskCopy::is_final(const File& file) const {
  if (has_gap_ || file.comm.is_parallel() || file.flushes.has_late_writes ||
      !file.flushes.cleared.empty() || identity_of(file.name.path) != identity_) {
    return false;
  }
  Skeleton closed = *file.skeleton;
  mark_as_closed(closed, closed.size());
  return closed.bytes() == front_.bytes();
}

bool DiskCopy::can_update(const File& file, const Boxes& written) const {
  // One that has no name may be deleted unnoticed, and must then not be patched.
  const auto is_on_disk = [&](Size address) {
    const auto known = file.flushes.pending_steps.find(address);
    return known != file.flushes.pending_steps.end() && !known->second.path.empty() &&
           file.name.rule_for(known->second.path).mode != Mode::memory;
  };
  return std::max(file.skeleton->size(), file.skeleton->allocated_bytes) <= room_bytes_ &&
         std::ranges::all_of(written | std::views::keys, is_on_disk);
}

void DiskCopy::rewrite(File& file, bool leaves_room) {
  const Size size_bytes = std::max(file.skeleton->size(), file.skeleton->allocated_bytes);
  has_gap_ = leaves_room && !has_superblock_extension(*file.skeleton);
  room_bytes_ = has_gap_ ? 2 * size_bytes + least_room_bytes : 0;
  storage_.clear();
  datasets_.clear();
  ahead_.clear();
  front_ = *file.skeleton;
  std::vector<Size> addresses;
  Descriptor written;
  swap_in_file(file.name.path, [&](const std::string& hidden) {
    write_skeleton(front_, std::max(size_bytes, room_bytes_), hidden);
    const auto note = [&](const ListedDataset& listed, Hid dataset) {
      if (listed.mode == Mode::memory || has_storage(dataset)) room_bytes_ = 0;
      storage_[listed.address].is_early = needs_early_mark(file, dataset);
      addresses.push_back(listed.address);
      note_ahead(listed.address, listed.array->boxes(), listed.shape);
    };
    const auto datasets = arrays_in(file, open_unlocked(hidden, 0), note);
    fill_ordinary_file(file, datasets, hidden);
    written = open_file(hidden, O_RDWR);
  });
  file.ordinary = std::move(written);
  // The elements of a dataset that is open and has no name are missing, should it get one.
  for (const DatasetState& binding : connector().bindings | std::views::values) {
    if (binding.file != &file || !file.arrays.contains(binding.address)) continue;
    if (file.arrays.at(binding.address).empty() || storage_.contains(binding.address)) continue;
    room_bytes_ = 0;
    has_gap_ = true;
  }
  if (room_bytes_ > 0) note_layouts(file, addresses);
  front_.take_changes();
}

void DiskCopy::write_metadata(const File& file, const std::vector<Skeleton::Patch>& patches) {
  front_.apply(patches);
  std::vector<Size> overwritten;
  for (const auto& [offset, bytes] : patches) {
    const auto end = datasets_.lower_bound(offset + bytes.size());
    for (auto next = datasets_.lower_bound(offset); next != end; next = datasets_.erase(next)) {
      overwritten.push_back(next->second);
    }
  }
  for (const Size address : overwritten) restore_layout(address);
  mark_as_closed(front_, size_of(file.ordinary.get()));
  // What is new comes before what refers to it.
  const auto changes = front_.take_changes();
  for (const auto& [offset, bytes] : changes | std::views::reverse) {
    write_at(file.ordinary.get(), offset, bytes.data(), bytes.size());
  }
}

void DiskCopy::restore_layout(Size address) {
  const Stored& stored = storage_.at(address);
  set_message(front_, address, layout_message, stored.layout);
  if (stored.is_early) mark_as_allocated_early(front_, address);
  datasets_[find_message(reading(front_), address, layout_message)->offset] = address;
}

bool DiskCopy::write_boxes(const File& file, const Boxes& written) {
  if (written.empty()) return true;
  std::vector<Size> addresses;
  Id ordinary = open_unlocked(file.name.path, access_write);
  for (const auto& [address, boxes] : written) {
    Id dataset = object_at(ordinary, address);
    if (!storage_.contains(address)) {
      if (has_storage(dataset)) return false;
      storage_[address].is_early = needs_early_mark(file, dataset);
    }
    note_ahead(address, boxes, Extent(Id(h5().H5Dget_space(dataset))).shape());
    write_elements(file.arrays.at(address), boxes, dataset);
    dataset.close();
    addresses.push_back(address);
  }
  ordinary.close();
  note_layouts(file, addresses);
  return true;
}

void DiskCopy::note_ahead(Size address, const std::vector<Box>& boxes, const Dims& shape) {
  for (const Box& box : boxes) {
    if (!Box::whole(shape).contains(box)) ahead_[address].push_back(box);
  }
}

void DiskCopy::note_layouts(const File& file, const std::vector<Size>& datasets) {
  for (const Size address : datasets) {
    storage_.at(address).layout =
        find_message(reading(file.ordinary.get()), address, layout_message)->bytes;
    restore_layout(address);
  }
}

}  // namespace hetstage::hdf5
