#include "storage/coarrays/mapped_mode.hpp"

#include <algorithm>

namespace hetstage::coarrays {
namespace {

constexpr std::size_t most_undone_bytes = 64 << 20;

}  // namespace

Mapped::Mapped(Folder& folder, Images& images) : folder_(folder), images_(images) {
  images.all_do([&] {
    for (const Entry& entry : folder.current().entries) folder.open(entry);
  });
}

std::byte* Mapped::provide(const Coarray& coarray, std::size_t size_bytes) {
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
  images_.all_do([&] {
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
  } else if (is_first_use && (original_bytes_ += size_bytes) <= most_undone_bytes) {
    originals_.emplace_back(memory, memory + size_bytes);
  }
  return memory;
}

void Mapped::undo() {
  for (std::size_t index = 0; index < originals_.size(); ++index) {
    auto& extent = places_[index].extent;
    if (!extent) extent = folder_.open(folder_.current().entries[index]);
    write_at(extent->fd(), originals_[index], extent->target().offset, extent->target().path);
    extent->sync();
  }
}

void Mapped::restore(const std::vector<Coarray*>&) { images_.any(0); }

void Mapped::release(const Coarray& coarray) {
  Place& place = *std::ranges::find(places_, coarray.id, &Place::holder);
  images_.all_do([&] {
    if (!folder_.settings().unlink) place.extent->sync();
  });
  place = {};
}

void Mapped::sync() {
  for (Place& place : places_)
    if (place.extent) place.extent->sync();
}

void Mapped::meet(bool is_due) {
  if (is_due) images_.all_do([&] { sync(); });
}

void Mapped::pass(bool is_due) try {
  if (is_due) sync();
} catch (const std::exception& error) {
  pmpi::die(text("coarrays of image ", images_.mine(), ": ", error.what()));
}

void Mapped::end() { meet(!folder_.settings().unlink); }

}  // namespace hetstage::coarrays
