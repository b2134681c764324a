#include "server/convert/plugin_policy.hpp"

#include "server/convert/layout_policy.hpp"

namespace hetstage::server {

PluginPolicy::Choice PluginPolicy::choose(const LocateGet& request, const QueryResult& found) {
  using Result = AccessPatterns::Result;
  const wire::Form& form = request.get.form;
  const Query& query = found.query;
  const wire::PluginInfo* ours = definition(form.plugin);
  const bool reader_can = !form.plugin_digest.empty();
  if (!ours ||
      (reader_can && (query.policy == Policy::rad || ours->digest != form.plugin_digest))) {
    return {};
  }
  const auto result = cache.find(form.plugin, found);
  const bool ahead = query.policy == Policy::sahr || query.policy == Policy::rasia;
  if (ahead && !query.region.windows.empty()) {
    const auto outcome = !result ? Result::miss : result->ready() ? Result::hit : Result::late;
    patterns_.note(found.query.header.name, request.client.task,
                   {.plugin = form.plugin, .selection = request.get.selection},
                   query.region.windows.front().bounds(), query.step_id, outcome);
  }
  if (result && result->ready()) {
    cache.check_if_spilled(result);
    return {result};
  }
  if (ahead && reader_can) {
    if (result) abandon(*result, request.client.task);
    return {};
  }
  if (result) result->prefetched_for.clear();
  return {result, !result};
}

std::vector<PluginPolicy::PrefetchJob> PluginPolicy::prefetch_jobs(const StepBegun& step) {
  const auto& [name, number, type, shape] = step.header;
  patterns_.age(name, step.uninterested);
  std::vector<PrefetchJob> prefetch_jobs;
  if (!shape) return prefetch_jobs;
  for (auto& job : patterns_.jobs(name, Box::whole(*shape), step.uninterested)) {
    try {
      prefetch_jobs.push_back(
          {job.transform.plugin, resolve(job.transform.selection, *shape), std::move(job.tasks)});
    } catch (const std::logic_error&) {  // This step has another shape, which it does not fit.
    }
  }
  return prefetch_jobs;
}

const wire::PluginInfo* PluginPolicy::definition(const std::string& plugin) const {
  const auto found = std::ranges::find(config_.plugins, plugin, &wire::PluginInfo::name);
  return found == config_.plugins.end() ? nullptr : &*found;
}

}  // namespace hetstage::server
