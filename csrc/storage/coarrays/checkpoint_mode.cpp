#include "storage/coarrays/checkpoint_mode.hpp"

#include <algorithm>

#include "storage/coarrays/introspection.hpp"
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
    : folder_(folder),
      images_(images),
      coarrays_(coarrays),
      components_(components),
      build_(build_digest()) {
  run_ = pmpi::gather(images.comm(), random_bits()).front();
  const Checkpoint& last = folder.current();
  images.all_do([&] {
    if (!last.entries.empty() && last.build != build_ && !folder.settings().by_order)
      fail(EINVAL, folder.settings().folder, " is from another program, or from a build with ",
           "other sizes or code. If this one has the same coarrays in the same order, set ",
           "PCAF_MATCH=order; ", start_anew);
    for (const Entry& entry : last.entries) {
      Copies copies{entry, folder.open(entry)};
      if (entry.key != components_key) {
        unclaimed_.push_back(std::move(copies));
        continue;
      }
      std::vector<std::byte> packed(entry.size_bytes);
      copies.load(packed);
      components.unpack(std::move(packed));
      kept_[components_id] = std::move(copies);
    }
  });
  if (last.number)
    images.announce(text("the coarrays resume from checkpoint ", last.number, " in ",
                         folder.settings().folder, "."));
}

void Checkpoints::restore(const std::vector<Coarray*>& settled) {
  images_.all_do([&] {
    for (const Coarray* coarray : settled) {
      refuse_stray_component(*coarray);
      claim(*coarray);
    }
  });
  if (unclaimed_.empty()) {
    components_.drop_packed();
    restored_.clear();
  }
}

void Checkpoints::claim(const Coarray& coarray) {
  const auto match = std::ranges::find_if(unclaimed_, [&](const Copies& each) {
    if (!folder_.settings().by_order) return each.entry.key == coarray.key;
    return (each.entry.key == static_key) == (coarray.key == static_key);
  });
  if (match == unclaimed_.end()) return;
  check_fit(match->entry, coarray.memory.size(), coarray.shape, match->extent->target().path);
  const Components::Pointers initial = components_.pointers(coarray.memory);
  match->load(coarray.memory);
  restored_[coarray.id] = components_.revive(coarray.memory, initial)
                              ? digests(coarray.memory, match->entry.segment_bytes)
                              : match->held[match->entry.copy];
  kept_[coarray.id] = std::move(*match);
  unclaimed_.erase(match);
  seasoned_ = coarray.id;
}

/// gfortran registers a component that an assignment allocates as if it were a coarray.
void Checkpoints::refuse_stray_component(const Coarray& coarray) const {
  if (!coarray.descriptor) return;
  const auto has_it = [&](const Coarray* other) {
    return std::uintptr_t(coarray.descriptor) - std::uintptr_t(other->memory.data()) <
           other->memory.size();
  };
  if (components_.contains(coarray.descriptor) || std::ranges::any_of(coarrays_.data(), has_it))
    fail(ENOTSUP, "an assignment has allocated a component of a coarray, which cannot be kept. ",
         "Allocate the component before assigning to it.");
}

void Checkpoints::release(const Coarray& coarray) {
  is_dismantled_ |= coarray.is_data && coarray.id <= seasoned_;
}

void Checkpoints::meet(bool is_due) {
  seasoned_ = coarrays_.last_id();
  if (is_due) save();
}

void Checkpoints::pass(bool) {
  miss(
      "were `sync images` that are no checkpoints. Add a `sync all`, or set "
      "PCAF_SYNCIMAGES=paired.");
}

void Checkpoints::end() {
  if (images_.any(!unclaimed_.empty())) {
    // A rerun with no steps left never allocates those of a step, and has nothing to lose.
    std::vector<std::byte> packed;
    std::vector<Item> items = collect(packed);
    return images_.all_do([&] {
      if (compare(items) & changed) fail(EINVAL, "the program has ended, and ", lack());
    });
  }
  // Its progress must not be saved without the arrays that it has cleared away.
  if (!images_.any(is_dismantled_) && !folder_.settings().unlink) save();
}

std::string Checkpoints::lack() const {
  return text("has not allocated ", unclaimed_.size(), " of the coarrays in ",
              folder_.settings().folder, ", so nothing new is saved. Allocate them as the last ",
              "run did, set PCAF_MATCH=order, ", start_anew);
}

void Checkpoints::miss(const char* why) {
  if (++misses_ == misses_before_warning && !std::exchange(has_warned_, true))
    images_.announce(
        text("the coarrays are not being saved: the last ", misses_, " synchronizations ", why));
}

std::vector<Checkpoints::Item> Checkpoints::collect(std::vector<std::byte>& packed) {
  const std::vector<Coarray*> coarrays = coarrays_.data();
  packed = components_.pack(coarrays);
  std::vector<Item> items;
  for (const Coarray* each : coarrays)
    items.push_back({each->id, {each->key, each->shape, each->memory.size()}, each->memory});
  if (!packed.empty())
    items.push_back({components_id, {components_key, "-", packed.size()}, packed});
  return items;
}

void Checkpoints::save() {
  unsigned found = coarrays_.trace() ? 0u : untraceable;
  std::vector<std::byte> packed;
  std::vector<Item> items = collect(packed);
  found = images_.any(found | compare(items));
  if (found & incomplete) {
    if (found & gone_on && !std::exchange(has_warned_, true))
      images_.announce("the program has changed its coarrays, but " + lack());
  } else if (found & untraceable) {
    miss("found a coarray moved to a variable that was never allocated. Allocate that once.");
  } else {
    if (found & changed) commit(items);
    misses_ = 0;
  }
}

unsigned Checkpoints::compare(std::vector<Item>& items) {
  unsigned found = unclaimed_.empty() ? 0u : incomplete;
  for (Item& item : items) {
    const auto kept = kept_.find(item.id);
    const Copies* copies = kept == kept_.end() ? nullptr : &kept->second;
    const bool is_known = copies && copies->entry.size_bytes == item.entry.size_bytes;
    item.entry.segment_bytes =
        is_known ? copies->entry.segment_bytes : folder_.settings().segment_bytes;
    item.digests = digests(item.memory, item.entry.segment_bytes);
    if (!is_known || copies->entry.key != item.entry.key ||
        copies->held[copies->entry.copy] != item.digests)
      found |= changed;
    if (restored_.contains(item.id) && restored_[item.id] != item.digests) found |= gone_on;
  }
  return found;
}

void Checkpoints::commit(std::vector<Item>& items) {
  std::map<std::uint64_t, Copies> next;
  images_.all_do([&] {
    Checkpoint checkpoint{folder_.current().number + 1, run_, build_};
    std::vector<Entry> taken = folder_.current().entries;
    std::vector<mapping::Extent*> written;
    for (Item& item : items) {
      Copies& copies = next[item.id];
      const auto kept = kept_.find(item.id);
      if (kept != kept_.end() && kept->second.entry.size_bytes == item.entry.size_bytes) {
        copies = std::move(kept_.extract(kept).mapped());
        copies.entry.key = item.entry.key;
      } else {
        copies.entry = item.entry;
        copies.entry.copy = 1;  // The first to be written is the other.
        copies.extent = folder_.create(copies.entry, taken);
        taken.push_back(copies.entry);
      }
      if (copies.store(item.memory, std::move(item.digests))) written.push_back(&*copies.extent);
      checkpoint.entries.push_back(copies.entry);
    }
    for (mapping::Extent* extent : written) extent->sync();
    folder_.record(std::move(checkpoint));
  });
  for (const auto& [id, gone] : std::exchange(kept_, std::move(next))) folder_.release(gone.entry);
  is_dismantled_ = false;
}

}  // namespace hetstage::coarrays
