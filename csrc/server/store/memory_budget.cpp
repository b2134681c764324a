#include "server/store/memory_budget.hpp"

#include "base/text.hpp"
#include "server/core/heap_bytes.hpp"

namespace hetstage::server {
namespace {

/// The metadata of one replica, plugin result or copy in transit.
constexpr std::int64_t derived_record_bytes = 640;

/// Less than this is not worth a malloc_trim.
constexpr std::int64_t least_shed_bytes = 4 << 20;

std::int64_t record_bytes(const Space& space) {
  if (space.use == Use::block || space.on_gpu()) return shared_bytes<Space>;
  if (!space.on_disk()) return shared_bytes<Space> + derived_record_bytes;
  return shared_bytes<Space> + allocation_bytes(sizeof(Checksums)) +
         allocation_bytes(checksum_count(space.size_bytes()) * sizeof(std::uint32_t));
}

/// Adds the space to the statistics or, with a `sign` of -1, removes it.
void count_space(wire::Stats& stats, const Space& space, int sign) {
  const auto bytes = sign * space.size_bytes();
  stats.metadata_bytes += sign * record_bytes(space);
  if (space.use == Use::transit) {
    stats.transit_bytes += bytes;
    return;
  }
  auto [now, peak] =
      space.use == Use::block     ? std::tie(stats.resident_bytes, stats.peak_resident_bytes)
      : space.use == Use::replica ? std::tie(stats.replica_bytes, stats.peak_replica_bytes)
      : space.on_gpu()            ? std::tie(stats.gpu_bytes, stats.peak_gpu_bytes)
                                  : std::tie(stats.spilled_bytes, stats.peak_spilled_bytes);
  peak = std::max(peak, now += bytes);
  HETSTAGE_INVARIANT(now >= 0);
}

}  // namespace

MemoryBudget::MemoryBudget(const Config& config)
    : config_(config),
      pool_(config.memory_bytes, config.spill_folder, config.keep_folder),
      stats_{.memory_bytes = config.memory_bytes} {}

std::int64_t MemoryBudget::disk_room() const {
  if (config_.spill_folder.empty() || !disk_error_.empty()) return 0;
  return config_.spill_bytes - stats_.spilled_bytes;
}

SpacePtr MemoryBudget::take(std::int64_t bytes, Use use) {
  pool::Extent extent;
  try {
    extent = pool_.allocate(bytes, use == Use::spill);
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::full, text("the system refused the server ", size_text(bytes), " (",
                                      error.what(), "). Raise its limits, or put less."));
  }
  return std::make_shared<Space>(*this, extent, use);
}

SpacePtr MemoryBudget::inherit(const wire::Place& place, bool on_disk, std::int64_t bytes) {
  return std::make_shared<Space>(*this, pool_.inherit(place.segment, on_disk, place.offset, bytes),
                                 on_disk ? Use::spill : Use::block);
}

void MemoryBudget::add(const Space& space) {
  count_space(stats_, space, 1);
  if (checks_invariants) spaces_.insert(&space);
}

void MemoryBudget::remove(const Space& space) {
  count_space(stats_, space, -1);
  if (checks_invariants) spaces_.erase(&space);
  const bool is_punched = space.on_disk() && !pool_.is_sealed(space.extent);
  is_punched ? discarded_.push_back(space.extent) : pool_.free(space.extent);
}

void MemoryBudget::add_route_bytes(std::int64_t bytes) {
  route_bytes_ += bytes;
  stats_.peak_resident_bytes = std::max(stats_.peak_resident_bytes, stats_.resident_bytes += bytes);
}

void MemoryBudget::set_metadata(std::int64_t bytes) {
  stats_.metadata_bytes += bytes - std::exchange(parts_metadata_bytes_, bytes);
  peak_metadata_bytes_ = std::max(peak_metadata_bytes_, stats_.metadata_bytes);
  pool_.keep_warm(room_for_blocks() - route_bytes_);
}

bool MemoryBudget::has_shed_metadata() {
  const auto now = stats_.metadata_bytes;
  if (peak_metadata_bytes_ - now < std::max(now / 2, least_shed_bytes)) return false;
  peak_metadata_bytes_ = now;
  return true;
}

void MemoryBudget::lease(Space& space) {
  if (space.leases_++ == 0 && space.use == Use::block) leased_bytes_ += space.size_bytes();
}

void MemoryBudget::end_lease(Space& space) {
  HETSTAGE_INVARIANT(space.is_leased());
  if (--space.leases_ > 0) return;
  if (space.use == Use::block) leased_bytes_ -= space.size_bytes();
  if (std::exchange(space.is_watched_, false)) watchers_.extract(&space).mapped()();
}

void MemoryBudget::after_leases(Space& space, std::function<void()> done) {
  HETSTAGE_INVARIANT(space.is_leased() && !space.is_watched_);
  space.is_watched_ = true;
  watchers_[&space] = std::move(done);
}

bool MemoryBudget::is_quick_to_back(const Space& space) {
  const auto& [segment, offset, size_bytes] = space.extent;
  return space.use != Use::spill &&
         segment->unbacked_bytes(offset, size_bytes) <= pool::chunk_bytes;
}

std::string MemoryBudget::explain_no_room(std::int64_t bytes) const {
  if (has_too_much_metadata()) return explain_metadata(stats_.metadata_bytes, stats_.memory_bytes);
  const auto records = excess_metadata_bytes() > 0
                           ? text(size_text(excess_metadata_bytes()), " of that for records, ")
                           : "";
  const auto disk =
      config_.spill_folder.empty() ? "spilling is off"
      : !disk_error_.empty()
          ? text("spilling to ", config_.spill_folder.string(), " failed (", disk_error_, ")")
          : text(size_text(stats_.spilled_bytes), " of a spill_limit of ",
                 size_text(config_.spill_bytes), " is on disk");
  return text("no room for ", size_text(bytes), ": ", size_text(used_bytes()), " of ",
              size_text(stats_.memory_bytes), " of memory is in use, ", records, disk,
              ", and no reader can free enough. Raise `memory`, give `spill` room, or release or ",
              "delete steps and drop their views.");
}

std::string MemoryBudget::explain_metadata(std::int64_t metadata_bytes, std::int64_t memory_bytes) {
  return text("no room for more metadata: attrs, and the records of steps and blocks, take ",
              size_text(metadata_bytes), " on a server with ", size_text(memory_bytes),
              " of memory. Raise `memory`, release or delete steps, or put fewer blocks or ",
              "smaller attrs.");
}

std::string MemoryBudget::refusal(const Space& space, const std::string& error) {
  return text("the host has no memory for ", size_text(space.size_bytes()), " (", error,
              "). Lower `memory`, so that blocks spill before the host runs out.");
}

void MemoryBudget::check_invariants() const {
  wire::Stats found{.resident_bytes = route_bytes_, .metadata_bytes = parts_metadata_bytes_};
  std::int64_t leased_bytes = 0;
  for (const Space* space : spaces_) {
    count_space(found, *space, 1);
    if (space->is_leased() && space->use == Use::block) leased_bytes += space->size_bytes();
    HETSTAGE_INVARIANT(space->is_watched_ == watchers_.contains(space));
    HETSTAGE_INVARIANT(!space->is_watched_ || space->is_leased());
  }
  HETSTAGE_INVARIANT(found.resident_bytes == stats_.resident_bytes);
  HETSTAGE_INVARIANT(found.replica_bytes == stats_.replica_bytes);
  HETSTAGE_INVARIANT(found.spilled_bytes == stats_.spilled_bytes);
  HETSTAGE_INVARIANT(found.gpu_bytes == stats_.gpu_bytes);
  HETSTAGE_INVARIANT(found.transit_bytes == stats_.transit_bytes);
  HETSTAGE_INVARIANT(found.metadata_bytes == stats_.metadata_bytes);
  HETSTAGE_INVARIANT(leased_bytes == leased_bytes_);
}

}  // namespace hetstage::server
