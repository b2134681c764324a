#include "server/store/memory.hpp"

#include "wire/text.hpp"

namespace hetstage::server {

Memory::Memory(const Config& config)
    : config_(config),
      pool_(config.memory_bytes, config.spill_folder, config.keep_folder),
      stats_{.memory_bytes = config.memory_bytes} {}

std::int64_t Memory::disk_room() const {
  if (config_.spill_folder.empty() || !disk_error_.empty()) return 0;
  return config_.spill_bytes - stats_.spilled_bytes;
}

SpacePtr Memory::take(std::int64_t bytes, Use use) {
  pool::Extent extent;
  try {
    extent = pool_.allocate(bytes, use == Use::spill);
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::full, text("the system refused the server ", size_text(bytes), " (",
                                      error.what(), "). Raise its limits, or put less."));
  }
  return own(extent, use);
}

SpacePtr Memory::inherit(const wire::Place& place, bool on_disk, std::int64_t bytes) {
  return own(pool_.inherit(place.segment, on_disk, place.offset, bytes),
             on_disk ? Use::spill : Use::block);
}

SpacePtr Memory::own(const pool::Extent& extent, Use use) {
  count(use, extent.size_bytes);
  return SpacePtr(new Space{extent, use}, [this](const Space* space) {
    count(space->use, -space->size_bytes());
    const bool is_punched = space->use == Use::spill && !pool_.is_sealed(space->extent);
    is_punched ? discarded_.push_back(space->extent) : pool_.free(space->extent);
    delete space;
  });
}

bool Memory::is_quick_to_back(const Space& space) {
  const auto& [segment, offset, size_bytes] = space.extent;
  return space.use != Use::spill &&
         segment->unbacked_bytes(offset, size_bytes) <= pool::chunk_bytes;
}

std::string Memory::complaint(std::int64_t bytes) const {
  const auto disk =
      config_.spill_folder.empty() ? "spilling is off"
      : !disk_error_.empty()
          ? text("spilling to ", config_.spill_folder.string(), " failed (", disk_error_, ")")
          : text(size_text(stats_.spilled_bytes), " of a spill_limit of ",
                 size_text(config_.spill_bytes), " is on disk");
  return text("no room for ", size_text(bytes), ": ", size_text(used_bytes()), " of ",
              size_text(stats_.memory_bytes), " of memory is in use, ", disk,
              ", and no reader can free enough. Raise `memory`, give `spill` room, or release or ",
              "delete steps and drop their views.");
}

std::string Memory::refusal(const Space& space, const std::string& error) {
  return text("the host has no memory for ", size_text(space.size_bytes()), " (", error,
              "). Lower `memory`, so that blocks spill before the host runs out.");
}

void Memory::count(Use use, std::int64_t bytes) {
  if (use == Use::transit) {
    stats_.transit_bytes += bytes;
    return;
  }
  auto [now, peak] = use == Use::block ? std::tie(stats_.resident_bytes, stats_.peak_resident_bytes)
                     : use == Use::replica
                         ? std::tie(stats_.replica_bytes, stats_.peak_replica_bytes)
                         : std::tie(stats_.spilled_bytes, stats_.peak_spilled_bytes);
  peak = std::max(peak, now += bytes);
}

}  // namespace hetstage::server
