#include "storage/coarrays/mapped.hpp"

#include <algorithm>

namespace hetstage::coarrays {
namespace {

constexpr std::size_t most_undone_bytes = 64 << 20;

}  // namespace

Mapped::Mapped(Folder& folder, Images& images) : _folder(folder), _images(images) {
  images.all_do([&] {
    for (const Entry& entry : folder.current().entries) folder.open(entry);
  });
}

std::byte* Mapped::provide(const Coarray& coarray, std::size_t size_bytes) {
  Checkpoint listed = _folder.current();
  std::size_t index = 0;
  // A coarray that is allocated over and over takes one place.
  while (index < _places.size() &&
         (_places[index].holder || listed.entries[index].size_bytes != size_bytes))
    ++index;
  const bool is_first_use = index == _places.size(), is_listed = index < listed.entries.size();
  if (is_first_use) _places.emplace_back();
  Place& place = _places[index];
  place.holder = coarray.id;
  const bool differs = _images.any(is_listed && listed.entries[index].size_bytes != size_bytes);
  std::byte* memory = nullptr;
  _images.all_do([&] {
    if (differs) undo();
    if (is_listed) {
      place.extent = _folder.open(listed.entries[index]);
      check_fit(listed.entries[index], size_bytes, "-", place.extent->target().path);
      place.extent->reserve();  // A copy of the file may have holes.
    } else {
      Entry entry{.key = "-", .size_bytes = size_bytes};
      place.extent = _folder.create(entry, listed.entries);
      place.extent->sync();
      listed.entries.push_back(entry);
      ++listed.number;
      _folder.record(listed);
    }
    memory = place.extent->map();
  });
  if (_places.size() == listed.entries.size()) {
    _originals.clear();
  } else if (is_first_use && (_original_bytes += size_bytes) <= most_undone_bytes) {
    _originals.emplace_back(memory, memory + size_bytes);
  }
  return memory;
}

void Mapped::undo() {
  for (std::size_t index = 0; index < _originals.size(); ++index) {
    auto& extent = _places[index].extent;
    if (!extent) extent = _folder.open(_folder.current().entries[index]);
    write_at(extent->fd(), _originals[index], extent->target().offset, extent->target().path);
    extent->sync();
  }
}

void Mapped::restore(const std::vector<Coarray*>&) { _images.any(0); }

void Mapped::release(const Coarray& coarray) {
  Place& place = *std::ranges::find(_places, coarray.id, &Place::holder);
  _images.all_do([&] {
    if (!_folder.settings().unlink) place.extent->sync();
  });
  place = {};
}

void Mapped::sync() {
  for (Place& place : _places)
    if (place.extent) place.extent->sync();
}

void Mapped::meet(bool is_due) {
  if (is_due) _images.all_do([&] { sync(); });
}

void Mapped::pass(bool is_due) try {
  if (is_due) sync();
} catch (const std::exception& error) {
  pmpi::die(text("coarrays of image ", _images.mine(), ": ", error.what()));
}

void Mapped::end() { meet(!_folder.settings().unlink); }

}  // namespace hetstage::coarrays
