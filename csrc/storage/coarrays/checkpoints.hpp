#pragma once

#include "storage/coarrays/components.hpp"
#include "storage/coarrays/copies.hpp"
#include "storage/coarrays/keeper.hpp"

namespace hetstage::coarrays {

/// PCAF_MODE=checkpoint: coarrays stay in memory, and what has changed is written when all images
/// meet.
///
/// An image records checkpoint n + 1 after its data is durable, and starts on n + 2, which
/// overwrites n, only after all images have recorded n + 1. So one checkpoint is always whole.
class Checkpoints final : public Keeper {
 public:
  Checkpoints(Folder& folder, Images& images, Coarrays& coarrays, Components& components);

  void restore(const std::vector<Coarray*>& settled) override;
  void release(const Coarray& coarray) override;
  void meet(bool is_due) override;
  void pass(bool is_due) override;
  void end() override;

 private:
  /// What is to be saved of a coarray, or of all components.
  struct Item {
    std::uint64_t id;
    Entry entry;
    Bytes memory;
    Digests digests;
  };

  void claim(const Coarray& coarray);
  void refuse_stray_component(const Coarray& coarray) const;
  /// The components' item lies in `packed`.
  std::vector<Item> collect(std::vector<std::byte>& packed);
  void save();
  unsigned compare(std::vector<Item>& items);
  void commit(std::vector<Item>& items);
  void miss(const char* why);
  std::string lack() const;

  Folder& _folder;
  Images& _images;
  Coarrays& _coarrays;
  Components& _components;
  std::uint64_t _run, _build;
  /// Of the current checkpoint: those that this run has yet to allocate, and the others by id.
  std::list<Copies> _unclaimed;
  std::map<std::uint64_t, Copies> _kept;
  /// What those held as they were restored, with their pointers mended.
  std::map<std::uint64_t, Digests> _restored;
  /// Coarrays up to this id have lived through a meeting, or come from one.
  std::uint64_t _seasoned = 0;
  /// Whether one of them has been deallocated since the last checkpoint.
  bool _is_dismantled = false;
  /// Synchronizations in a row that could not be checkpoints.
  std::uint64_t _misses = 0;
  bool _has_warned = false;
};

}  // namespace hetstage::coarrays
