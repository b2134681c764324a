#pragma once

#include "base/random.hpp"
#include "server/durable/backup.hpp"
#include "server/store/block.hpp"

namespace hetstage::server {

/// A persistent store's journal: which blocks it has, and where. Does nothing in a private one.
class BlockJournal {
 public:
  struct Entry {
    std::string block;  ///< Its BlockRecord, stored.
    wire::Place place;
    bool on_disk = false;
    Checksums checksums;  ///< If it is on disk. Version 1 has none.
    HETSTAGE_FIELDS(block, place, on_disk, checksums)
  };

  /// Throws Error if the journal is damaged.
  explicit BlockJournal(const Config& config) {
    if (config.is_persistent()) journal_.emplace(config.keep_folder / "blocks.journal");
  }

  /// The block's record, to keep with it; empty in a private service.
  std::string describe(const wire::Put& put, const PutAdmitted& admitted) const {
    if (!journal_) return {};
    return stored(BlockRecord{admitted.block, origin_, admitted.step_id, put.header, put.box,
                              put.order, put.attrs, admitted.writer, admitted.rank});
  }

  /// Once this returns, the block survives a crash. Throws Error if the journal has no room.
  void enter(BlockId id, const std::string& record, const Space& space) {
    if (!journal_) return;
    journal_->write({{key_of('b', id),
                      stored(Entry{record, space.place(), space.on_disk(), space.checksums()})}});
  }
  /// Call before the block's space is reused.
  void erase(BlockId id) {
    if (journal_) journal_->erase(key_of('b', id));
  }

  std::vector<Entry> entries() const {
    std::vector<Entry> found;
    journal_->for_each(
        [&](const std::string&, std::string_view value) { found.push_back(loaded<Entry>(value)); });
    return found;
  }

  std::int64_t metadata_bytes() const { return journal_ ? journal_->memory_bytes() : 0; }
  void shrink() {
    if (journal_) journal_->shrink();
  }
  void check_invariants() const {
    if (journal_) journal_->check_invariants();
  }

 private:
  std::optional<Journal> journal_;
  std::uint64_t origin_ = random_bits() | 1;
};

}  // namespace hetstage::server
