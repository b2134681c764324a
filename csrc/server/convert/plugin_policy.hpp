#pragma once

#include "server/convert/access_patterns.hpp"
#include "server/convert/plugin_cache.hpp"

namespace hetstage::server {

/// The four policies, for the plugins that this server's clients ask for.
class PluginPolicy {
 public:
  /// A plugin that is to run as soon as its selection is all there.
  struct PrefetchJob {
    std::string plugin;
    Region region;
    std::set<std::string> tasks;
  };

  struct Choice {
    PluginResultPtr result;  ///< To serve, or to wait for.
    bool run_here = false;   ///< With neither, the reader runs it.
  };

  PluginPolicy(const StoreContext& context, BlockStore& store)
      : config_(context.config), cache(context, store) {}

  bool has(const std::string& plugin) const { return definition(plugin); }
  Choice choose(const LocateGet& request, const QueryResult& found);
  std::vector<PrefetchJob> prefetch_jobs(const StepBegun& step);

 private:
  const wire::PluginInfo* definition(const std::string& plugin) const;

  const Config& config_;
  AccessPatterns patterns_;

 public:
  PluginCache cache;
};

}  // namespace hetstage::server
