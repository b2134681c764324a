#pragma once

#include <deque>
#include <filesystem>

#include "pool/free_list.hpp"
#include "pool/segment.hpp"

namespace hetstage::pool {

/// A range of a segment.
struct Extent {
  Segment* segment = nullptr;
  std::int64_t offset = 0;
  std::int64_t size_bytes = 0;

  std::byte* data() const { return segment->data() + offset; }
  bool is_backed() const { return segment->unbacked_bytes(offset, size_bytes) == 0; }
};

/// Segments in memory and on disk, and the free space in them. It grows as asked: bounding what is
/// in use is the caller's business. Freed memory is kept, since a first touch costs many times a
/// copy, but never beyond `warm_bytes` in all. For one thread.
class Pool {
 public:
  /// With a `memory_folder`, segments are named files there and in `spill_folder`, which outlast
  /// the pool. Both folders are then its own.
  Pool(std::int64_t warm_bytes, std::filesystem::path spill_folder,
       std::filesystem::path memory_folder = {})
      : warm_bytes_(warm_bytes), folders_{std::move(memory_folder), std::move(spill_folder)} {}

  /// The extent may have no memory yet: see Segment::back. Throws std::system_error.
  Extent allocate(std::int64_t size_bytes, bool on_disk);
  void free(const Extent& extent);

  /// Adds a segment of a GPU's memory, and returns its id. Only `allocate_on_gpu` takes from it.
  std::uint32_t add_gpu(std::string gpu, Descriptor memory, std::int64_t size_bytes);
  /// None if no free range of that segment is long enough.
  std::optional<Extent> allocate_on_gpu(std::uint32_t segment, std::int64_t size_bytes);

  /// Changes `warm_bytes`, in whole chunks.
  void keep_warm(std::int64_t warm_bytes);

  /// The memory that it holds, used or not.
  std::int64_t backed_bytes() const;

  /// Counts the calls of `allocate` for which no freed memory would do.
  std::int64_t growth_count() const { return growth_count_; }
  /// Sets spare extents of `size_bytes` aside for later such calls, until all spares add up to
  /// `total_bytes` or `warm_bytes` has no more room.
  void add_spares(std::int64_t size_bytes, std::int64_t total_bytes);
  /// A part of the spares that lacks memory, which the caller is to back on any thread. None until
  /// the last one has been ended; after a failure, the spares are given up.
  std::optional<Extent> begin_backing();
  void end_backing(bool has_failed);

  /// Takes over an extent of an earlier pool. Throws std::runtime_error if it is not there.
  Extent inherit(std::uint32_t segment, bool on_disk, std::int64_t offset, std::int64_t size_bytes);
  /// Removes the segments of which nothing has been inherited. To be called before `allocate`.
  void drop_the_rest();
  /// Unseals the inherited segments that no client of the earlier pool still has. Until then their
  /// free space may be in such a client's views, and is neither reused nor given back.
  void unseal();
  bool is_sealed(const Extent& extent) const { return arenas_.at(extent.segment->id()).sealed; }

  /// Segments have small numbers, and live as long as the pool.
  const Segment& segment(std::uint32_t id) const { return arenas_.at(id).segment; }

 private:
  struct Arena {
    template <class Where>
    Arena(std::uint32_t id, Descriptor file, std::int64_t size_bytes, Where where)
        : segment(id, std::move(file), size_bytes, std::move(where)), free(size_bytes) {}

    Segment segment;
    FreeList free;
    bool sealed = false;
  };

  std::uint32_t unused_id() const;
  std::filesystem::path path_of(std::uint32_t id, bool on_disk) const;
  Extent place(std::int64_t size_bytes, bool on_disk);
  Extent count_taken(const Extent& extent);
  /// Frees enough of the oldest spares for an extent of this size.
  void free_spares(std::int64_t size_bytes);
  void trim(std::int64_t incoming_bytes);

  std::int64_t warm_bytes_;
  std::filesystem::path folders_[2];  ///< For segments in memory, and on disk.
  std::map<std::uint32_t, Arena> arenas_;
  std::int64_t growth_count_ = 0;
  std::int64_t taken_bytes_ = 0;  ///< Of the extents in memory, spares included.
  std::deque<Extent> spares_;     ///< Oldest first, which is also the order of their backing.
  std::int64_t spare_bytes_ = 0;
  std::size_t backed_spares_ = 0;
  std::optional<Extent> backing_;  ///< It may have been freed meanwhile, but is not discarded.
};

}  // namespace hetstage::pool
