#pragma once

// A backup's folder: a manifest, and pack files with the blocks' bytes. docs/service.md has the
// format. All of this is slow, and so for workers. Failures throw Error or std::system_error.

#include <map>

#include "base/descriptor.hpp"
#include "server/core/ids.hpp"
#include "server/durable/journal.hpp"

namespace hetstage::server {

/// What is stored of a block, wherever its bytes are.
struct BlockRecord {
  BlockId id = 0;
  std::uint64_t origin = 0;  ///< Random. With `id`, it identifies these bytes in any service.
  StepId step_id = 0;
  wire::StepHeader header;
  Box box;
  Dims order;
  std::string attrs;
  std::uint32_t writer = 0;  ///< The number of its task.
  int rank = 0;
  HETSTAGE_FIELDS(id, origin, step_id, header, box, order, attrs, writer, rank)

  std::int64_t size_bytes() const { return box.volume() * header.type.size_bytes; }
};

/// "step 3 of 'u', box [0:4]".
std::string describe(const BlockRecord& block);

struct PackedBlock {
  BlockRecord block;
  std::uint32_t store = 0;  ///< The index of the store that had it.
  std::uint64_t pack = 0;
  std::int64_t offset = 0;
  std::uint32_t sum = 0;
  HETSTAGE_FIELDS(block, store, pack, offset, sum)
};

struct Manifest {
  std::uint32_t stores = 1;
  std::vector<Journal::Entry> catalog;  ///< Flow control's journal.
  std::vector<PackedBlock> blocks;
  HETSTAGE_FIELDS(stores, catalog, blocks)
};

/// Keeps other backups to this folder out, for as long as the descriptor lasts.
Descriptor claim_backup(const std::filesystem::path& folder);

Manifest read_manifest(const std::filesystem::path& folder);
/// Replaces it durably and in one step.
void write_manifest(const std::filesystem::path& folder, const Manifest& manifest);
/// Frees the space of all that the manifest does not name.
void sweep_packs(const std::filesystem::path& folder, const Manifest& manifest);

/// Reads the packs of a folder, and writes a new one.
class Packs {
 public:
  explicit Packs(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Returns what is wrong with the block's bytes, if anything. With no `into`, only checks them.
  std::string read(const PackedBlock& packed, std::byte* into);

  /// Gives some of a block's bytes, from an offset on.
  using Source = std::function<std::string_view(std::int64_t)>;
  /// Fills in where the block is now, and its checksum.
  void append(PackedBlock& packed, const Source& source);
  /// Makes what has been appended durable.
  void sync();

 private:
  std::filesystem::path folder_;
  std::uint64_t open_pack_ = 0;
  Descriptor reading_;
  std::string buffer_;
  std::uint64_t new_pack_ = 0;
  Descriptor writing_;
  std::int64_t written_bytes_ = 0;
};

}  // namespace hetstage::server
