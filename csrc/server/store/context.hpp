#pragma once

#include "server/core/mailbox.hpp"
#include "server/core/workers.hpp"
#include "server/store/block_journal.hpp"

namespace hetstage::server {

/// What all parts of the data plane share.
struct StoreContext {
  const Config& config;
  Mailbox& mail;
  MemoryBudget& memory;
  Workers& workers;
  BlockJournal& journal;
  Interner<BlockMetadata>& block_metadata;

  /// Backs the space with memory or disk, on a worker if that is slow, and then calls `done`.
  void back(const SpacePtr& space, std::function<void(const Workers::Outcome&)> done) const {
    if (MemoryBudget::is_quick_to_back(*space)) {
      try {
        space->back();
        return done({});
      } catch (const std::system_error& error) {
        return done(error.what());
      }
    }
    workers.submit(WorkKind::io, [space] { space->back(); }, std::move(done));
  }

  /// Whether the part's block, which has its space, can be read. If not, a worker is checking its
  /// bytes on disk. Throws Error if they are damaged.
  bool is_readable(BlockPart& part) const;

  /// Whether a space on disk that has been filled has its checksums. If not, a worker takes
  /// them, and then the loop calls `done`.
  bool has_checksums(const SpacePtr& space,
                     std::function<void(const Workers::Outcome&)> done) const;
};

}  // namespace hetstage::server
