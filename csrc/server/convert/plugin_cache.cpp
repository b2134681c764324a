#include "server/convert/plugin_cache.hpp"

#include <cstring>

#include "server/trace/stopwatch.hpp"

namespace hetstage::server {
namespace {

/// Drops a result, unless a reader waits for it: that one asked before its blocks changed.
void retire(PluginResult& result) {
  if (!result.pending() || !result.prefetched_for.empty()) result.drop();
}

}  // namespace

struct PluginCache::Run {
  PluginResultPtr result;
  PluginInput input;
  std::vector<BlockPart> parts;
  PluginOutput output;
  Checksums checksums;
  Stopwatch stopwatch;

  std::uint64_t id() const { return reinterpret_cast<std::uintptr_t>(this); }
  Converted outcome() const {
    const auto& failure = result->failure;
    return {id(), product(input.shape) * input.type.size_bytes, stopwatch.seconds(),
            result->ready(), failure ? std::optional(failure->code) : std::nullopt};
  }
};

PluginResultPtr PluginCache::find(const std::string& plugin, const QueryResult& found) const {
  const auto step = steps_.find(found.query.step_id);
  if (step == steps_.end()) return nullptr;
  for (const auto& result : step->second) {
    if (!result->dropped() && result->plugin == plugin && result->region == found.query.region &&
        result->fragments == found.fragments && result->array_shape == found.query.shape) {
      return result;
    }
  }
  return nullptr;
}

PluginResultPtr PluginCache::start(const std::string& plugin, const QueryResult& found,
                                   std::vector<BlockPart> parts,
                                   std::set<std::string> prefetched_for) {
  const Query& query = found.query;
  const auto result = std::make_shared<PluginResult>();
  result->plugin = plugin;
  result->region = query.region;
  result->fragments = found.fragments;
  result->array_shape = query.shape;
  result->prefetched_for = std::move(prefetched_for);
  auto& results = steps_[query.step_id];
  std::erase_if(results, [](const auto& old) { return old->dropped(); });
  results.push_back(result);

  const auto run = std::make_shared<Run>();
  run->result = result;
  run->input = {plugin,  query.header.type,  query.region.shape(),
                nullptr, query.region.whole, query.shape};
  run->parts = std::move(parts);
  context_.mail.post(Converting{
      run->id(), query.step_id, query.region.whole, {}, plugin, !result->prefetched_for.empty()});
  const auto work = [this, run] {
    if (!run->result->pending()) return;
    PluginInput input = run->input;
    input.data.reset(new std::byte[product(input.shape) * input.type.size_bytes]);
    run->stopwatch.time([&] {
      gather(input.data.get(), run->result->region, input.type.size_bytes, run->parts);
      run->output = context_.config.run_plugin(input);
    });
  };
  context_.workers.submit(WorkKind::plugin, work, [this, run](const Workers::Outcome& error) {
    run->parts.clear();
    if (error.empty()) return keep(run);
    run->result->failure = {ErrorCode::plugin, error};
    run->result->drop();
    context_.mail.post(run->outcome());
  });
  return result;
}

void PluginCache::keep(const std::shared_ptr<Run>& run) {
  PluginResult& result = *run->result;
  result.type = run->output.type;
  result.shape = run->output.shape;
  const auto bytes = product(result.shape) * result.type.size_bytes;
  const bool is_awaited = result.prefetched_for.empty();
  SpacePtr space =
      result.pending() ? store_.allocate_derived(run->result, bytes, is_awaited) : nullptr;
  if (result.pending() && !space && is_awaited)
    space = store_.allocate_derived_on_disk(run->result, bytes);
  if (result.pending() && !space) {
    result.failure = {ErrorCode::full, context_.memory.explain_no_room(bytes)};
    result.drop();
  }
  const auto work = [run, space] {
    const auto data = std::move(run->output.data);
    if (!space) return;
    space->back();
    if (space->on_disk()) return void(run->checksums = space->write(data.get()));
    std::memcpy(space->extent.data(), data.get(), space->size_bytes());
  };
  context_.workers.submit(
      WorkKind::plugin, work, [this, run, space](const Workers::Outcome& error) {
        if (error.empty() && space && space->on_disk())
          space->set_checksums(std::move(run->checksums));
        if (!error.empty()) {
          run->result->failure = {ErrorCode::full,
                                  text("there is no room for the plugin's result (", error,
                                       "). Free some memory or disk.")};
          run->result->drop();
        }
        if (run->result->pending()) {
          run->result->state = DerivedData::State::ready;
          ++context_.memory.stats().reorgs;
        }
        context_.mail.post(run->outcome());
      });
}

void PluginCache::check_if_spilled(const PluginResultPtr& result) {
  if (!result->ready() || !result->space->on_disk()) return;
  result->state = DerivedData::State::pending;
  context_.workers.submit(
      WorkKind::check, [space = result->space] { space->check(0, space->size_bytes()); },
      [result](const Workers::Outcome& damage) {
        if (!damage.empty()) result->drop();
        if (result->pending()) result->state = DerivedData::State::ready;
      });
}

void PluginCache::handle(const InvalidateCopies& notice) {
  const auto step = steps_.find(notice.step_id);
  if (step == steps_.end()) return;
  const auto is_hit = [&](const Fragment& fragment) {
    return fragment.block.id == notice.block && fragment.part.within(notice.box);
  };
  for (const auto& result : step->second) {
    if (std::ranges::any_of(result->fragments, is_hit)) retire(*result);
  }
}

void PluginCache::handle(const FreeStep& message) {
  const auto step = steps_.extract(message.step_id);
  if (!step) return;
  for (const auto& result : step.mapped()) retire(*result);
}

}  // namespace hetstage::server
