#pragma once

#include "server/store/block_store.hpp"

namespace hetstage::server {

/// What a plugin made of one exact selection of given blocks.
struct PluginResult : DerivedData {
  std::string plugin;
  Region region;
  std::vector<Fragment> fragments;
  Dims array_shape;

  wire::ElementType type;
  Dims shape;
};

using PluginResultPtr = std::shared_ptr<PluginResult>;

/// Runs plugins on workers, and keeps their results.
class PluginCache {
 public:
  PluginCache(const StoreContext& context, BlockStore& store) : context_(context), store_(store) {}

  /// A ready or pending result; null if there is none.
  PluginResultPtr find(const std::string& plugin, const QueryResult& found) const;

  /// `choose` must have been called on the parts. A prefetch uses only free memory.
  PluginResultPtr start(const std::string& plugin, const QueryResult& found,
                        std::vector<BlockPart> parts, std::set<std::string> prefetched_for = {});

  /// A result on disk is pending again until it has been checked, and is dropped if it is damaged.
  void check_if_spilled(const PluginResultPtr& result);

  void handle(const InvalidateCopies& notice);
  void handle(const FreeStep& message);

 private:
  struct Run;

  void keep(const std::shared_ptr<Run>& run);

  const StoreContext& context_;
  BlockStore& store_;
  std::unordered_map<StepId, std::vector<PluginResultPtr>> steps_;
};

}  // namespace hetstage::server
