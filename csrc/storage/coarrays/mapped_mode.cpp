#include "storage/coarrays/mapped_mode.hpp"

#include <algorithm>

namespace hetstage::coarrays {
namespace {

constexpr std::size_t max_undone_bytes = 64 << 20;

}  // namespace

MappedMode::MappedMode(Folder& folder, Images& images) : folder_(folder), images_(images) {
  images.run_or_exit([&] {
    for (const Entry& entry : folder.current().entries) folder.open(entry);
  });
}

std::byte* MappedMode::memory_for(const Coarray& coarray, std::size_t size_bytes) {
  Checkpoint listed = folder_.current();
  std::size_t index = 0;
  // A coarray that is allocated over and over takes one place.
  while (index < places_.size() &&
         (places_[index].holder || listed.entries[index].size_bytes != size_bytes))
    ++index;
  const bool is_first_use = index == places_.size(), is_listed = index < listed.entries.size();
  if (is_first_use) places_.emplace_back();
  Place& place = places_[index];
  place.holder = coarray.id;
  const bool differs = images_.any(is_listed && listed.entries[index].size_bytes != size_bytes);
  std::byte* memory = nullptr;
  images_.run_or_exit([&] {
    if (differs) undo();
    if (is_listed) {
      place.extent = folder_.open(listed.entries[index]);
      check_fit(listed.entries[index], size_bytes, "-", place.extent->target().path);
      place.extent->reserve();  // A copy of the file may have holes.
    } else {
      Entry entry{.key = "-", .size_bytes = size_bytes};
      place.extent = folder_.create(entry, listed.entries);
      place.extent->sync();
      listed.entries.push_back(entry);
      ++listed.number;
      folder_.record(listed);
    }
    memory = place.extent->map();
  });
  if (places_.size() == listed.entries.size()) {
    originals_.clear();
  } else if (is_first_use && (original_bytes_ += size_bytes) <= max_undone_bytes) {
    originals_.emplace_back(memory, memory + size_bytes);
  }
  return memory;
}

void MappedMode::undo() {
  for (std::size_t index = 0; index < originals_.size(); ++index) {
    auto& extent = places_[index].extent;
    if (!extent) extent = folder_.open(folder_.current().entries[index]);
    write_at(extent->fd(), originals_[index], extent->target().offset, extent->target().path);
    extent->sync();
  }
}

void MappedMode::restore(const std::vector<Coarray*>&) { images_.barrier(); }

void MappedMode::release(const Coarray& coarray) {
  Place& place = *std::ranges::find(places_, coarray.id, &Place::holder);
  images_.run_or_exit([&] {
    if (!folder_.settings().unlink) place.extent->sync();
  });
  place = {};
}

void MappedMode::sync() {
  for (Place& place : places_)
    if (place.extent) place.extent->sync();
}

void MappedMode::on_barrier(bool is_due) {
  if (is_due) images_.run_or_exit([&] { sync(); });
}

void MappedMode::on_partial_sync(bool is_due) try {
  if (is_due) sync();
} catch (const std::exception& error) {
  mpi::die(text("coarrays of image ", images_.mine(), ": ", error.what()));
}

void MappedMode::on_end() { on_barrier(!folder_.settings().unlink); }

}  // namespace hetstage::coarrays
