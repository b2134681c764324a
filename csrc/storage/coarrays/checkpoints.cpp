#include "storage/coarrays/checkpoints.hpp"

#include <algorithm>

#include "storage/coarrays/program.hpp"
#include "wire/random.hpp"

namespace hetstage::coarrays {
namespace {

using mapping::fail;

constexpr const char* components_key = "components";
constexpr std::uint64_t components_id = 0;
constexpr std::uint64_t misses_before_warning = 1000;

/// What an image finds at a meeting.
enum : unsigned { changed = 1, incomplete = 2, gone_on = 4, untraceable = 8 };

}  // namespace

Checkpoints::Checkpoints(Folder& folder, Images& images, Coarrays& coarrays, Components& components)
    : _folder(folder),
      _images(images),
      _coarrays(coarrays),
      _components(components),
      _build(build_digest()) {
  _run = pmpi::gather(images.comm(), random_bits()).front();
  const Checkpoint& last = folder.current();
  images.all_do([&] {
    if (!last.entries.empty() && last.build != _build && !folder.settings().by_order)
      fail(EINVAL, folder.settings().folder, " is from another program, or from a build with ",
           "other sizes or code. If this one has the same coarrays in the same order, set ",
           "PCAF_MATCH=order; ", start_anew);
    for (const Entry& entry : last.entries) {
      Copies copies{entry, folder.open(entry)};
      if (entry.key != components_key) {
        _unclaimed.push_back(std::move(copies));
        continue;
      }
      std::vector<std::byte> packed(entry.size_bytes);
      copies.load(packed);
      components.unpack(std::move(packed));
      _kept[components_id] = std::move(copies);
    }
  });
  if (last.number)
    images.announce(text("the coarrays resume from checkpoint ", last.number, " in ",
                         folder.settings().folder, "."));
}

void Checkpoints::restore(const std::vector<Coarray*>& settled) {
  _images.all_do([&] {
    for (const Coarray* coarray : settled) {
      refuse_stray_component(*coarray);
      claim(*coarray);
    }
  });
  if (_unclaimed.empty()) {
    _components.drop_packed();
    _restored.clear();
  }
}

void Checkpoints::claim(const Coarray& coarray) {
  const auto match = std::ranges::find_if(_unclaimed, [&](const Copies& each) {
    if (!_folder.settings().by_order) return each.entry.key == coarray.key;
    return (each.entry.key == static_key) == (coarray.key == static_key);
  });
  if (match == _unclaimed.end()) return;
  check_fit(match->entry, coarray.memory.size(), coarray.shape, match->extent->target().path);
  const Components::Pointers initial = _components.pointers(coarray.memory);
  match->load(coarray.memory);
  _restored[coarray.id] = _components.revive(coarray.memory, initial)
                              ? digests(coarray.memory, match->entry.segment_bytes)
                              : match->held[match->entry.copy];
  _kept[coarray.id] = std::move(*match);
  _unclaimed.erase(match);
  _seasoned = coarray.id;
}

/// gfortran registers a component that an assignment allocates as if it were a coarray.
void Checkpoints::refuse_stray_component(const Coarray& coarray) const {
  if (!coarray.descriptor) return;
  const auto has_it = [&](const Coarray* other) {
    return std::uintptr_t(coarray.descriptor) - std::uintptr_t(other->memory.data()) <
           other->memory.size();
  };
  if (_components.contains(coarray.descriptor) || std::ranges::any_of(_coarrays.data(), has_it))
    fail(ENOTSUP, "an assignment has allocated a component of a coarray, which cannot be kept. ",
         "Allocate the component before assigning to it.");
}

void Checkpoints::release(const Coarray& coarray) {
  _is_dismantled |= coarray.is_data && coarray.id <= _seasoned;
}

void Checkpoints::meet(bool is_due) {
  _seasoned = _coarrays.last_id();
  if (is_due) save();
}

void Checkpoints::pass(bool) {
  miss(
      "were `sync images` that are no checkpoints. Add a `sync all`, or set "
      "PCAF_SYNCIMAGES=paired.");
}

void Checkpoints::end() {
  if (_images.any(!_unclaimed.empty())) {
    // A rerun with no steps left never allocates those of a step, and has nothing to lose.
    std::vector<std::byte> packed;
    std::vector<Item> items = collect(packed);
    return _images.all_do([&] {
      if (compare(items) & changed) fail(EINVAL, "the program has ended, and ", lack());
    });
  }
  // Its progress must not be saved without the arrays that it has cleared away.
  if (!_images.any(_is_dismantled) && !_folder.settings().unlink) save();
}

std::string Checkpoints::lack() const {
  return text("has not allocated ", _unclaimed.size(), " of the coarrays in ",
              _folder.settings().folder, ", so nothing new is saved. Allocate them as the last ",
              "run did, set PCAF_MATCH=order, ", start_anew);
}

void Checkpoints::miss(const char* why) {
  if (++_misses == misses_before_warning && !std::exchange(_has_warned, true))
    _images.announce(
        text("the coarrays are not being saved: the last ", _misses, " synchronizations ", why));
}

std::vector<Checkpoints::Item> Checkpoints::collect(std::vector<std::byte>& packed) {
  const std::vector<Coarray*> coarrays = _coarrays.data();
  packed = _components.pack(coarrays);
  std::vector<Item> items;
  for (const Coarray* each : coarrays)
    items.push_back({each->id, {each->key, each->shape, each->memory.size()}, each->memory});
  if (!packed.empty())
    items.push_back({components_id, {components_key, "-", packed.size()}, packed});
  return items;
}

void Checkpoints::save() {
  unsigned found = _coarrays.trace() ? 0u : untraceable;
  std::vector<std::byte> packed;
  std::vector<Item> items = collect(packed);
  found = _images.any(found | compare(items));
  if (found & incomplete) {
    if (found & gone_on && !std::exchange(_has_warned, true))
      _images.announce("the program has changed its coarrays, but " + lack());
  } else if (found & untraceable) {
    miss("found a coarray moved to a variable that was never allocated. Allocate that once.");
  } else {
    if (found & changed) commit(items);
    _misses = 0;
  }
}

unsigned Checkpoints::compare(std::vector<Item>& items) {
  unsigned found = _unclaimed.empty() ? 0u : incomplete;
  for (Item& item : items) {
    const auto kept = _kept.find(item.id);
    const Copies* copies = kept == _kept.end() ? nullptr : &kept->second;
    const bool is_known = copies && copies->entry.size_bytes == item.entry.size_bytes;
    item.entry.segment_bytes =
        is_known ? copies->entry.segment_bytes : _folder.settings().segment_bytes;
    item.digests = digests(item.memory, item.entry.segment_bytes);
    if (!is_known || copies->entry.key != item.entry.key ||
        copies->held[copies->entry.copy] != item.digests)
      found |= changed;
    if (_restored.contains(item.id) && _restored[item.id] != item.digests) found |= gone_on;
  }
  return found;
}

void Checkpoints::commit(std::vector<Item>& items) {
  std::map<std::uint64_t, Copies> next;
  _images.all_do([&] {
    Checkpoint checkpoint{_folder.current().number + 1, _run, _build};
    std::vector<Entry> taken = _folder.current().entries;
    std::vector<mapping::Extent*> written;
    for (Item& item : items) {
      Copies& copies = next[item.id];
      const auto kept = _kept.find(item.id);
      if (kept != _kept.end() && kept->second.entry.size_bytes == item.entry.size_bytes) {
        copies = std::move(_kept.extract(kept).mapped());
        copies.entry.key = item.entry.key;
      } else {
        copies.entry = item.entry;
        copies.entry.copy = 1;  // The first to be written is the other.
        copies.extent = _folder.create(copies.entry, taken);
        taken.push_back(copies.entry);
      }
      if (copies.store(item.memory, std::move(item.digests))) written.push_back(&*copies.extent);
      checkpoint.entries.push_back(copies.entry);
    }
    for (mapping::Extent* extent : written) extent->sync();
    _folder.record(std::move(checkpoint));
  });
  for (const auto& [id, gone] : std::exchange(_kept, std::move(next))) _folder.release(gone.entry);
  _is_dismantled = false;
}

}  // namespace hetstage::coarrays
