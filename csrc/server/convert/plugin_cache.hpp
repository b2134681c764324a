#pragma once

#include "server/store/block_store.hpp"

namespace hetstage::server {

/// What a plugin made of one exact selection of given blocks.
struct PluginResult : Derived {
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
  PluginCache(const Context& context, Shelf& shelf) : context_(context), shelf_(shelf) {}

  /// Made or in the making; null if there is none.
  PluginResultPtr find(const std::string& plugin, const Found& found) const;

  /// The parts have been chosen. A result for `askers` is made ahead, and takes free memory only.
  PluginResultPtr start(const std::string& plugin, const Found& found, std::vector<Part> parts,
                        std::set<std::string> askers = {});

  /// A result on disk is pending again until it has been checked, and is dropped if it is damaged.
  void check_if_spilled(const PluginResultPtr& result);

  void handle(const Stale& notice);
  void handle(const FreeStep& order);

 private:
  struct Run;

  void keep(const std::shared_ptr<Run>& run);

  const Context& context_;
  Shelf& shelf_;
  std::unordered_map<StepId, std::vector<PluginResultPtr>> steps_;
};

}  // namespace hetstage::server
