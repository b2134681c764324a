#pragma once

#include "storage/coarrays/folder.hpp"
#include "storage/coarrays/mode.hpp"

namespace hetstage::coarrays {

/// PCAF_MODE=mapped: a coarray's memory is its file, and coarrays are known by their order.
class MappedMode final : public Mode {
 public:
  MappedMode(Folder& folder, Images& images);

  std::byte* memory_for(const Coarray& coarray, std::size_t size_bytes) override;
  void restore(const std::vector<Coarray*>&) override;
  void release(const Coarray& coarray) override;
  void on_barrier(bool is_due) override;
  void on_partial_sync(bool is_due) override;
  void on_end() override;

 private:
  struct Place {
    /// The id of the coarray that has it; 0 once that is deallocated.
    std::uint64_t holder = 0;
    std::unique_ptr<storage::Extent> extent;
  };

  void sync();
  void undo();

  Folder& folder_;
  Images& images_;
  /// Those that this run has used, in the order of the record.
  std::vector<Place> places_;
  /// What the first files held, to restore if a later coarray turns out to have another size than
  /// in the last run. The program overwrites each coarray with initial values before it allocates
  /// the next.
  std::vector<std::vector<std::byte>> originals_;
  std::size_t original_bytes_ = 0;
};

}  // namespace hetstage::coarrays
