#include "pool/pool.hpp"

#include <algorithm>
#include <ranges>

#include "base/invariant.hpp"

namespace hetstage::pool {
namespace {

constexpr std::int64_t first_segment_bytes = 64 << 20;
constexpr std::string_view file_prefix = "segment-";

std::int64_t padded(std::int64_t size_bytes, bool on_disk) {
  return round_up(std::max<std::int64_t>(size_bytes, 1), alignment(size_bytes, on_disk));
}

}  // namespace

Extent Pool::allocate(std::int64_t size_bytes, bool on_disk) {
  const Extent extent = place(size_bytes, on_disk);
  if (!on_disk && !extent.is_backed()) {
    trim(extent.segment->unbacked_bytes(extent.offset, size_bytes));
  }
  return extent;
}

Extent Pool::place(std::int64_t size_bytes, bool on_disk) {
  const auto needed = padded(size_bytes, on_disk);
  unseal();
  std::int64_t total_bytes = 0;
  for (auto& [segment, free, sealed] : arenas_ | std::views::values) {
    if (segment.on_disk() != on_disk || sealed) continue;
    if (const auto offset = free.take(needed, alignment(size_bytes, on_disk))) {
      return {&segment, *offset, size_bytes};
    }
    total_bytes += segment.size_bytes();
  }
  // Each new segment at least doubles the whole, so that there are few descriptors and mappings.
  const auto segment_bytes = std::max({first_segment_bytes, total_bytes, needed});
  std::uint32_t id = 0;
  while (arenas_.contains(id)) ++id;
  Descriptor file = folders_[0].empty() ? nameless_file(folders_[on_disk])
                                        : named_file(path_of(id, on_disk), true);
  Arena& arena =
      arenas_.try_emplace(id, id, std::move(file), round_up(segment_bytes, chunk_bytes), on_disk)
          .first->second;
  return {&arena.segment, *arena.free.take(needed, 1), size_bytes};
}

void Pool::free(const Extent& extent) {
  HETSTAGE_INVARIANT(extent.segment == &segment(extent.segment->id()));
  HETSTAGE_INVARIANT(extent.offset + extent.size_bytes <= extent.segment->size_bytes());
  arenas_.at(extent.segment->id())
      .free.give(extent.offset, padded(extent.size_bytes, extent.segment->on_disk()));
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
  return {&segment, offset, size_bytes};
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

std::filesystem::path Pool::path_of(std::uint32_t id, bool on_disk) const {
  return folders_[on_disk] / (std::string(file_prefix) + std::to_string(id));
}

void Pool::trim(std::int64_t incoming_bytes) {
  // Extents share the chunks at their ends, so a pool that is exactly full holds a little more.
  std::int64_t excess = incoming_bytes - warm_bytes_ - warm_bytes_ / 16 - 2 * chunk_bytes;
  for (const auto& [id, arena] : arenas_) excess += arena.segment.backed_bytes();
  for (auto& [segment, free, sealed] : arenas_ | std::views::values) {
    if (segment.on_disk() || sealed) continue;
    if (excess <= 0) return;
    for (const auto& [offset, size] : free.ranges_of_at_least(chunk_bytes)) {
      if (excess <= 0) return;
      excess -= segment.backed_bytes();
      segment.discard(offset, size);
      excess += segment.backed_bytes();
    }
  }
}

}  // namespace hetstage::pool
