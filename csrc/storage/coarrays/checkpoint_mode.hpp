#pragma once

#include "storage/coarrays/components.hpp"
#include "storage/coarrays/double_buffer.hpp"
#include "storage/coarrays/mode.hpp"

namespace hetstage::coarrays {

/// PCAF_MODE=checkpoint: coarrays stay in memory, and what has changed is written at each barrier
/// of all images.
///
/// An image records checkpoint n + 1 after its data is durable, and starts on n + 2, which
/// overwrites n, only after all images have recorded n + 1. So one checkpoint is always whole.
class CheckpointMode final : public Mode {
 public:
  CheckpointMode(Folder& folder, Images& images, Coarrays& coarrays, Components& components);

  void restore(const std::vector<Coarray*>& allocated) override;
  void release(const Coarray& coarray) override;
  void on_barrier(bool is_due) override;
  void on_partial_sync(bool is_due) override;
  void on_end() override;

 private:
  /// What is to be saved of a coarray, or of all components.
  struct Item {
    std::uint64_t id;
    Entry entry;
    Bytes memory;
    Digests digests;
  };

  void restore_one(const Coarray& coarray);
  void refuse_assigned_component(const Coarray& coarray) const;
  /// The components' item lies in `packed`.
  std::vector<Item> collect(std::vector<std::byte>& packed);
  void save();
  unsigned compare(std::vector<Item>& items);
  void commit(std::vector<Item>& items);
  void count_skipped(const char* why);
  std::string describe_missing() const;

  Folder& folder_;
  Images& images_;
  Coarrays& coarrays_;
  Components& components_;
  std::uint64_t run_, build_;
  /// The current checkpoint's coarrays: those that this run has yet to allocate, and the others by
  /// id.
  std::list<DoubleBuffer> unrestored_;
  std::map<std::uint64_t, DoubleBuffer> stored_;
  /// Their digests right after they were restored and their pointers were relocated.
  std::map<std::uint64_t, Digests> restored_;
  /// Coarrays up to this id have been restored, or have existed at a barrier.
  std::uint64_t last_synced_id_ = 0;
  /// Whether one of them has been deallocated since the last checkpoint.
  bool has_deallocated_ = false;
  /// Synchronizations in a row that could not be checkpoints.
  std::uint64_t skipped_ = 0;
  bool has_warned_ = false;
};

}  // namespace hetstage::coarrays
