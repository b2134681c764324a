#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "base/descriptor.hpp"
#include "kernels/copy.hpp"
#include "server/core/ids.hpp"

namespace hetstage::server {

/// What a plugin is given: the selected elements, dense and in C order, which it may change.
struct PluginInput {
  std::string plugin;
  wire::ElementType type;
  Dims shape;
  std::shared_ptr<std::byte[]> data;
  Hyperslab selected;
  Dims array_shape;
};

/// What it returns, dense and in C order. `data` is destroyed on a worker, never in the event loop.
struct PluginOutput {
  wire::ElementType type;
  Dims shape;
  std::shared_ptr<const std::byte> data;
};

/// Memory of one GPU, which clients map by its descriptor.
struct GpuMemory {
  Descriptor descriptor;
  std::int64_t size_bytes = 0;
  /// Copies a range of it to the host. Called on workers; throws Error.
  std::function<void(std::byte* to, std::int64_t offset, std::int64_t size_bytes)> download;
};

struct Config {
  Group group;
  std::int64_t memory_bytes = 0;
  /// Metadata up to this size does not count against `memory`, which blocks alone can then fill.
  std::int64_t metadata_allowance_bytes = 48 << 20;
  std::filesystem::path spill_folder;  ///< Empty for no spilling.
  std::int64_t spill_bytes = max_extent;
  /// For each GPU. A persistent service has none, as a crash would lose it.
  std::int64_t gpu_memory_bytes = 0;
  /// Called on workers. Throws Error if this process cannot have and read that much of the GPU.
  std::function<GpuMemory(const wire::GpuId&, std::int64_t size_bytes)> allocate_gpu_memory;
  /// A steady stream gets a route after so many puts, which cost about as much as setting one up.
  std::int64_t puts_to_earn_route = 64;
  /// Up to this size, bytes for another server travel in the message, which saves waking a mover.
  std::int64_t max_inline_transfer_bytes = 64 << 10;
  /// Larger transfers are cut into MPI messages of this size, which fit a core's cache.
  std::int64_t chunk_bytes = 1 << 20;
  Policy policy = Policy::sahr;
  int threads = 1;  ///< For conversions.
  /// If set, workers have no threads: this is given each job, to call when it chooses.
  std::function<void(std::function<void()>)> schedule_job;
  kernels::Backend kernels;
  std::vector<wire::PluginInfo> plugins;
  /// Called on workers. Throws Error if the plugin raises.
  std::function<PluginOutput(const PluginInput&)> run_plugin;
  std::filesystem::path trace_file;  ///< Empty for none.
  double epoch = 0;                  ///< The trace's time 0, in seconds since 1970.
  /// How long another server, or this one for a client, may be silent; 0 for ever.
  double silence_seconds = 0;

  // Of a persistent service:
  /// In shared memory, for this server alone, as is then the spill folder. Empty if it is private.
  std::filesystem::path keep_folder;
  std::filesystem::path restore_folder;  ///< A backup to start from; the keep folder is then empty.
  bool salvage = false;                  ///< Damaged steps are left out, rather than refused.
  double rejoin_seconds = 0;             ///< How long the last service's clients are waited for.
  double patience_seconds = 0;           ///< How long clients wait for the next service.

  bool is_persistent() const { return !keep_folder.empty(); }
};

inline constexpr const char* salvage_remedy = "Give --salvage to start without the damaged steps.";

}  // namespace hetstage::server
