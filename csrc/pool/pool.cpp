#include "pool/pool.hpp"

#include <algorithm>
#include <ranges>

#include "base/invariant.hpp"

namespace hetstage::pool {
namespace {

constexpr std::int64_t first_segment_bytes = 64 << 20;
/// Short enough that other work for the same thread is not held up for long.
constexpr std::int64_t max_backing_bytes = 4 * chunk_bytes;
constexpr std::string_view file_prefix = "segment-";

std::int64_t padded(std::int64_t size_bytes, bool in_pages) {
  return round_up(std::max<std::int64_t>(size_bytes, 1), alignment(size_bytes, in_pages));
}

/// Spares are cut in whole pages, and small blocks take them a chunk at a time.
std::int64_t spare_size(std::int64_t size_bytes) {
  return padded(std::max(size_bytes, chunk_bytes), false);
}

}  // namespace

Extent Pool::allocate(std::int64_t size_bytes, bool on_disk) {
  Extent extent = place(size_bytes, on_disk);
  if (on_disk || extent.is_backed()) return extent;
  ++growth_count_;
  for (bool may_gain = !spares_.empty(); may_gain;) {
    free(extent);
    free_spares(size_bytes);
    extent = place(size_bytes, false);
    may_gain = !extent.is_backed() && backed_spares_ > 0;
  }
  trim(extent.segment->unbacked_bytes(extent.offset, size_bytes));
  return extent;
}

std::uint32_t Pool::add_gpu(std::string gpu, Descriptor memory, std::int64_t size_bytes) {
  const auto id = unused_id();
  arenas_.try_emplace(id, id, std::move(memory), size_bytes, std::move(gpu));
  return id;
}

std::optional<Extent> Pool::allocate_on_gpu(std::uint32_t segment, std::int64_t size_bytes) {
  Arena& arena = arenas_.at(segment);
  const auto offset = arena.free.take(padded(size_bytes, true), 1);
  return offset ? std::optional(Extent{&arena.segment, *offset, size_bytes}) : std::nullopt;
}

void Pool::add_spares(std::int64_t size_bytes, std::int64_t total_bytes) {
  size_bytes = spare_size(size_bytes);
  try {
    while (spare_bytes_ < total_bytes && taken_bytes_ + size_bytes <= warm_bytes_) {
      spares_.push_back(place(size_bytes, false));
      spare_bytes_ += size_bytes;
    }
  } catch (const std::system_error&) {
    // If the space is ever needed, `allocate` will report this.
  }
}

std::optional<Extent> Pool::begin_backing() {
  for (; !backing_ && backed_spares_ < spares_.size(); ++backed_spares_) {
    const auto [segment, first, size_bytes] = spares_[backed_spares_];
    for (auto offset = first; offset < first + size_bytes; offset += max_backing_bytes) {
      const Extent part{segment, offset, std::min(max_backing_bytes, first + size_bytes - offset)};
      const auto lacking_bytes = segment->unbacked_bytes(offset, part.size_bytes);
      if (backed_bytes() + lacking_bytes > warm_bytes_) break;
      if (lacking_bytes > 0) return backing_ = part;
    }
  }
  return std::nullopt;
}

void Pool::end_backing(bool has_failed) {
  backing_.reset();
  if (has_failed) free_spares(spare_bytes_);
  trim(0);
}

void Pool::free_spares(std::int64_t size_bytes) {
  for (auto left = spare_size(size_bytes); left > 0 && !spares_.empty();) {
    Extent& spare = spares_.front();
    const auto bytes = std::min(left, spare.size_bytes);
    free({spare.segment, spare.offset, bytes});
    left -= bytes;
    spare_bytes_ -= bytes;
    spare.offset += bytes;
    if ((spare.size_bytes -= bytes) > 0) break;
    spares_.pop_front();
    backed_spares_ -= backed_spares_ > 0;
  }
}

std::int64_t Pool::backed_bytes() const {
  std::int64_t bytes = 0;
  for (const auto& [id, arena] : arenas_) bytes += arena.segment.backed_bytes();
  return bytes;
}

Extent Pool::place(std::int64_t size_bytes, bool on_disk) {
  const auto needed = padded(size_bytes, on_disk);
  unseal();
  std::int64_t total_bytes = 0;
  for (auto& [segment, free, sealed] : arenas_ | std::views::values) {
    if (segment.on_disk() != on_disk || !segment.gpu().empty() || sealed) continue;
    if (const auto offset = free.take(needed, alignment(size_bytes, on_disk))) {
      return count_taken({&segment, *offset, size_bytes});
    }
    total_bytes += segment.size_bytes();
  }
  // Each new segment at least doubles the whole, so that there are few descriptors and mappings.
  const auto segment_bytes = std::max({first_segment_bytes, total_bytes, needed});
  const auto id = unused_id();
  Descriptor file = folders_[0].empty() ? nameless_file(folders_[on_disk])
                                        : named_file(path_of(id, on_disk), true);
  Arena& arena =
      arenas_.try_emplace(id, id, std::move(file), round_up(segment_bytes, chunk_bytes), on_disk)
          .first->second;
  return count_taken({&arena.segment, *arena.free.take(needed, 1), size_bytes});
}

Extent Pool::count_taken(const Extent& extent) {
  if (!extent.segment->on_disk()) taken_bytes_ += extent.size_bytes;
  return extent;
}

void Pool::free(const Extent& extent) {
  HETSTAGE_INVARIANT(extent.segment == &segment(extent.segment->id()));
  HETSTAGE_INVARIANT(extent.offset + extent.size_bytes <= extent.segment->size_bytes());
  arenas_.at(extent.segment->id())
      .free.give(extent.offset, padded(extent.size_bytes, !extent.segment->in_host_memory()));
  if (extent.segment->in_host_memory()) taken_bytes_ -= extent.size_bytes;
}

void Pool::keep_warm(std::int64_t warm_bytes) {
  if (std::abs(warm_bytes - warm_bytes_) < chunk_bytes) return;
  if (warm_bytes < std::exchange(warm_bytes_, warm_bytes)) trim(0);
}

Extent Pool::inherit(std::uint32_t id, bool on_disk, std::int64_t offset, std::int64_t size_bytes) {
  if (!arenas_.contains(id)) {
    const auto path = path_of(id, on_disk);
    const std::int64_t file_bytes = std::filesystem::file_size(path);
    if (file_bytes == 0 || file_bytes % chunk_bytes != 0) {
      throw std::runtime_error(path.string() + " has been cut short");
    }
    arenas_.try_emplace(id, id, named_file(path, false), file_bytes, on_disk).first->second.sealed =
        true;
  }
  auto& [segment, free, sealed] = arenas_.at(id);
  if (segment.on_disk() != on_disk || !free.take_at(offset, padded(size_bytes, on_disk))) {
    throw std::runtime_error(path_of(id, on_disk).string() + " has been cut short");
  }
  segment.inherit(offset, size_bytes);
  return count_taken({&segment, offset, size_bytes});
}

void Pool::drop_the_rest() {
  std::set<std::filesystem::path> kept;
  for (const auto& [id, arena] : arenas_) kept.insert(path_of(id, arena.segment.on_disk()));
  for (const auto& folder : folders_) {
    if (folder.empty()) continue;
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder)) {
      if (file.filename().string().starts_with(file_prefix) && !kept.contains(file)) {
        std::filesystem::remove(file);
      }
    }
  }
  unseal();
}

void Pool::unseal() {
  for (auto& [segment, free, sealed] : arenas_ | std::views::values) {
    if (!sealed || segment.has_other_users()) continue;
    sealed = false;
    for (const auto& [offset, size] : free.ranges()) segment.discard(offset, size);
  }
}

std::uint32_t Pool::unused_id() const {
  std::uint32_t id = 0;
  while (arenas_.contains(id)) ++id;
  return id;
}

std::filesystem::path Pool::path_of(std::uint32_t id, bool on_disk) const {
  return folders_[on_disk] / (std::string(file_prefix) + std::to_string(id));
}

void Pool::trim(std::int64_t incoming_bytes) {
  // Extents share the chunks at their ends, so a pool that is exactly full holds a little more.
  std::int64_t excess = incoming_bytes - warm_bytes_ - warm_bytes_ / 16 - 2 * chunk_bytes;
  excess += backed_bytes();
  if (excess > 0) free_spares(spare_bytes_);
  for (auto& [segment, free, sealed] : arenas_ | std::views::values) {
    if (!segment.in_host_memory() || sealed) continue;
    if (excess <= 0) return;
    for (const auto& [offset, size] : free.ranges_of_at_least(chunk_bytes)) {
      if (excess <= 0) return;
      if (backing_ && backing_->segment == &segment && backing_->offset < offset + size &&
          offset < backing_->offset + backing_->size_bytes) {
        continue;
      }
      excess -= segment.backed_bytes();
      segment.discard(offset, size);
      excess += segment.backed_bytes();
    }
  }
}

}  // namespace hetstage::pool
