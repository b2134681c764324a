#include "storage/coarrays/checkpoint_mode.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "storage/coarrays/introspection.hpp"

namespace hetstage::coarrays {
namespace {

constexpr const char* components_key = "components";
constexpr std::uint64_t components_id = 0;
constexpr std::uint64_t skips_before_warning = 1000;

/// What an image finds at a checkpoint. The images combine these bits.
enum : unsigned { changed = 1, incomplete = 2, advanced = 4, untraceable = 8 };

}  // namespace

CheckpointMode::CheckpointMode(Folder& folder, Images& images, Coarrays& coarrays,
                               Components& components)
    : folder_(folder),
      images_(images),
      coarrays_(coarrays),
      components_(components),
      build_(build_digest()) {
  run_ = images.gather(random_bits()).front();
  const Checkpoint& last = folder.current();
  images.run_or_exit([&] {
    if (!last.entries.empty() && last.build != build_ && !folder.settings().by_order)
      fail(EINVAL, folder.settings().folder, " is from another program, or from a build with ",
           "other sizes or code. If this one has the same coarrays in the same order, set ",
           "PCAF_MATCH=order; ", start_anew);
    for (const Entry& entry : last.entries) {
      DoubleBuffer copies{entry, folder.open(entry)};
      if (entry.key != components_key) {
        unrestored_.push_back(std::move(copies));
        continue;
      }
      std::vector<std::byte> packed(entry.size_bytes);
      copies.load(packed);
      components.unpack(std::move(packed));
      stored_[components_id] = std::move(copies);
    }
  });
  if (last.number)
    images.announce(text("the coarrays resume from checkpoint ", last.number, " in ",
                         folder.settings().folder, "."));
}

void CheckpointMode::restore(const std::vector<Coarray*>& allocated) {
  images_.run_or_exit([&] {
    for (const Coarray* coarray : allocated) {
      refuse_assigned_component(*coarray);
      restore_one(*coarray);
    }
  });
  if (unrestored_.empty()) {
    components_.drop_packed();
    restored_.clear();
  }
}

void CheckpointMode::restore_one(const Coarray& coarray) {
  const auto match = std::ranges::find_if(unrestored_, [&](const DoubleBuffer& each) {
    if (!folder_.settings().by_order) return each.entry.key == coarray.key;
    return (each.entry.key == static_key) == (coarray.key == static_key);
  });
  if (match == unrestored_.end()) return;
  check_fit(match->entry, coarray.memory.size(), coarray.shape, match->extent->target().path);
  const Components::Pointers initial = components_.pointers(coarray.memory);
  match->load(coarray.memory);
  restored_[coarray.id] = components_.restore_pointers(coarray.memory, initial)
                              ? digests(coarray.memory, match->entry.segment_bytes)
                              : match->held[match->entry.copy];
  stored_[coarray.id] = std::move(*match);
  unrestored_.erase(match);
  last_synced_id_ = coarray.id;
}

/// gfortran registers a component that an assignment allocates as if it were a coarray.
void CheckpointMode::refuse_assigned_component(const Coarray& coarray) const {
  if (!coarray.descriptor) return;
  const auto has_it = [&](const Coarray* other) {
    return std::uintptr_t(coarray.descriptor) - std::uintptr_t(other->memory.data()) <
           other->memory.size();
  };
  if (components_.contains(coarray.descriptor) || std::ranges::any_of(coarrays_.data(), has_it))
    fail(ENOTSUP, "an assignment has allocated a component of a coarray, which cannot be kept. ",
         "Allocate the component before assigning to it.");
}

void CheckpointMode::release(const Coarray& coarray) {
  has_deallocated_ |= coarray.is_data && coarray.id <= last_synced_id_;
}

void CheckpointMode::on_barrier(bool is_due) {
  last_synced_id_ = coarrays_.last_id();
  if (is_due) save();
}

void CheckpointMode::on_partial_sync(bool) {
  count_skipped(
      "were `sync images` that are no checkpoints. Add a `sync all`, or set "
      "PCAF_SYNCIMAGES=paired.");
}

void CheckpointMode::on_end() {
  if (images_.any(!unrestored_.empty())) {
    // A rerun with no steps left never allocates those of a step, and has nothing to lose.
    std::vector<std::byte> packed;
    std::vector<Item> items = collect(packed);
    return images_.run_or_exit([&] {
      if (compare(items) & changed) fail(EINVAL, "the program has ended, and ", describe_missing());
    });
  }
  // A last checkpoint is saved only if no coarray has been deallocated: it would lack those arrays.
  if (!images_.any(has_deallocated_) && !folder_.settings().unlink) save();
}

std::string CheckpointMode::describe_missing() const {
  return text("has not allocated ", unrestored_.size(), " of the coarrays in ",
              folder_.settings().folder, ", so nothing new is saved. Allocate them as the last ",
              "run did, set PCAF_MATCH=order, ", start_anew);
}

void CheckpointMode::count_skipped(const char* why) {
  if (++skipped_ == skips_before_warning && !std::exchange(has_warned_, true))
    images_.announce(
        text("the coarrays are not being saved: the last ", skipped_, " synchronizations ", why));
}

std::vector<CheckpointMode::Item> CheckpointMode::collect(std::vector<std::byte>& packed) {
  const std::vector<Coarray*> coarrays = coarrays_.data();
  packed = components_.pack(coarrays);
  std::vector<Item> items;
  for (const Coarray* each : coarrays)
    items.push_back({each->id, {each->key, each->shape, each->memory.size()}, each->memory});
  if (!packed.empty())
    items.push_back({components_id, {components_key, "-", packed.size()}, packed});
  return items;
}

void CheckpointMode::save() {
  unsigned found = coarrays_.follow_moves() ? 0u : untraceable;
  std::vector<std::byte> packed;
  std::vector<Item> items = collect(packed);
  found = images_.any(found | compare(items));
  if (found & incomplete) {
    if (found & advanced && !std::exchange(has_warned_, true))
      images_.announce("the program has changed its coarrays, but " + describe_missing());
  } else if (found & untraceable) {
    count_skipped(
        "found a coarray moved to a variable that was never allocated. Allocate that once.");
  } else {
    if (found & changed) commit(items);
    skipped_ = 0;
  }
}

unsigned CheckpointMode::compare(std::vector<Item>& items) {
  unsigned found = unrestored_.empty() ? 0u : incomplete;
  for (Item& item : items) {
    const auto kept = stored_.find(item.id);
    const DoubleBuffer* copies = kept == stored_.end() ? nullptr : &kept->second;
    const bool is_known = copies && copies->entry.size_bytes == item.entry.size_bytes;
    item.entry.segment_bytes =
        is_known ? copies->entry.segment_bytes : folder_.settings().segment_bytes;
    item.digests = digests(item.memory, item.entry.segment_bytes);
    if (!is_known || copies->entry.key != item.entry.key ||
        copies->held[copies->entry.copy] != item.digests)
      found |= changed;
    if (restored_.contains(item.id) && restored_[item.id] != item.digests) found |= advanced;
  }
  return found;
}

void CheckpointMode::commit(std::vector<Item>& items) {
  std::map<std::uint64_t, DoubleBuffer> next;
  images_.run_or_exit([&] {
    Checkpoint checkpoint{folder_.current().number + 1, run_, build_};
    std::vector<Entry> taken = folder_.current().entries;
    std::vector<storage::Extent*> written;
    for (Item& item : items) {
      DoubleBuffer& copies = next[item.id];
      const auto kept = stored_.find(item.id);
      if (kept != stored_.end() && kept->second.entry.size_bytes == item.entry.size_bytes) {
        copies = std::move(stored_.extract(kept).mapped());
        copies.entry.key = item.entry.key;
      } else {
        copies.entry = item.entry;
        copies.entry.copy = 1;  // So that copy 0 is written first.
        copies.extent = folder_.create(copies.entry, taken);
        taken.push_back(copies.entry);
      }
      if (copies.store(item.memory, std::move(item.digests))) written.push_back(&*copies.extent);
      checkpoint.entries.push_back(copies.entry);
    }
    for (storage::Extent* extent : written) extent->sync();
    folder_.record(std::move(checkpoint));
  });
  for (const auto& [id, gone] : std::exchange(stored_, std::move(next)))
    folder_.release(gone.entry);
  has_deallocated_ = false;
}

}  // namespace hetstage::coarrays
