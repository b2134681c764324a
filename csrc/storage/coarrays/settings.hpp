#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace hetstage::coarrays {

/// Which `sync images` are checkpoints: those that name all images, all that pair up, or none.
enum class SyncImages { all, paired, none };

/// What the PCAF_* variables say.
struct Settings {
  /// Absolute.
  std::string folder;
  std::string prefix = "OpenCoarrays_";
  std::string mode = "checkpoint";
  SyncImages sync_images = SyncImages::all;
  bool by_order = false;
  bool shared_file = false;
  bool unlink = false;
  std::chrono::milliseconds interval{0};
  std::uint64_t segment_bytes = 0;
  /// As hints for MPI-IO.
  std::vector<std::pair<std::string, std::string>> striping;

  bool is_mapped() const { return mode == "mapped"; }

  /// Whether PCAF_ENABLED is anything but off. A senseless value is refused with the others.
  static bool are_wanted();
  /// Throws OsError for a value that makes no sense.
  static Settings from_environment();
};

}  // namespace hetstage::coarrays
