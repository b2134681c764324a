#include "server/gateway/get_handler.hpp"

#include "base/text.hpp"
#include "server/gateway/get_replies.hpp"

namespace hetstage::server {
namespace {

bool is_converting(const PluginResultPtr& result, const std::vector<BlockPart>& parts) {
  const auto is_pending = [](const BlockPart& part) {
    return part.replica && part.replica->pending();
  };
  return (result && result->pending()) || std::ranges::any_of(parts, is_pending);
}

/// Who converts the layout. `choose` must have been called on the parts.
GetServed::By converter_of(const QueryResult& found, const std::vector<BlockPart>& parts,
                           const Arrangement& as) {
  auto by = GetServed::By::nobody;
  for (const BlockPart& part : parts) {
    if (!part.layout().serves(part.hyperslab.bounds(), as)) return GetServed::By::reader;
    if (part.block && part.replica) by = GetServed::By::server;
  }
  const auto was_repacked = [&](const Fragment& fragment) {
    return fragment.block.home != found.key.gateway() &&
           !(as.fields.empty() && same_order(fragment.part.count, fragment.block.order, as.order));
  };
  return std::ranges::any_of(found.fragments, was_repacked) ? std::max(by, GetServed::By::sender)
                                                            : by;
}

}  // namespace

Access GetHandler::PendingGet::access() const {
  const Query& query = found.query;
  // A reader that copies anyway can change the order of the axes at little further cost.
  const bool copies = !request.get.view || found.fragments.size() > 1;
  const bool converts_itself = query.policy == Policy::sahr && copies && wanted.fields.empty();
  return {query.header.name, request.client.task, query.step_id,
          converts_itself ? Policy::rad : query.policy};
}

void GetHandler::handle(From<wire::Get>& request) {
  const wire::Form& form = request.body.form;
  if (!form.plugin.empty() && form.plugin_digest.empty() && !plugins_.has(form.plugin)) {
    throw Error(ErrorCode::invalid,
                text("layout ", in_quotes(form.plugin), " is neither a memory order nor a plugin. ",
                     "Use \"C\", \"F\", \"soa\" or a tuple of axes, or define it with @hs.reorg."));
  }
  mail_.to_flow(
      gets_[request.key].request = {request.key, request.client, std::move(request.body)});
}

void GetHandler::handle(const StepBegun& step) {
  for (auto& [plugin, region, tasks] : plugins_.prefetch_jobs(step)) {
    const RequestKey key{own_session(mail_.group.self), ++last_prefetch_};
    PendingGet& get = gets_[key];
    get.request = {key, {}, {.name = step.header.name, .form = {.plugin = plugin}}};
    get.prefetched_for = std::move(tasks);
    get.found.query = {key, step.step_id, step.header, *step.header.shape, region, step.policy};
    mail_.post(get.found.query);
  }
}

void GetHandler::handle(QueryResult& found) {
  const auto entry = gets_.find(found.key);
  if (entry == gets_.end() || entry->second.phase != PendingGet::Phase::locating) return;
  PendingGet& get = entry->second;
  get.found = std::move(found);
  const Query& query = get.found.query;
  const wire::Form& form = get.request.get.form;
  if (!form.plugin.empty() && get.prefetched_for.empty())
    get.plugin = plugins_.choose(get.request, get.found);
  get.phase = PendingGet::Phase::collecting;
  // A result that is still pending may find no room, so the elements are collected anyway.
  if (get.plugin.result && get.plugin.result->ready()) return deliver(get);

  get.wanted = {query.region.array_order(form.layout.order(query.region.axes.size())),
                form.fields_of(query.header.type)};
  Access access = get.access();
  if (!form.plugin.empty() || form.as_stored) access.policy = Policy::rad;
  get.parts.reserve(get.found.fragments.size());
  for (const Fragment& fragment : get.found.fragments) {
    if (fragment.block.home != mail_.group.self) {
      importer_.obtain(access, fragment, get.wanted, query.header.type.size_bytes, get.parts);
    } else if (BlockPtr block = store_.find(fragment.block.id)) {
      ensure_readable(get, get.parts.emplace_back(fragment.part, std::move(block)));
    } else {
      return locate_again(get);
    }
  }
  const auto is_remote = [](const BlockPart& part) { return !part.block; };
  if (get.prefetched_for.empty() && std::ranges::any_of(get.parts, is_remote)) {
    prefetcher_.note(query, access, get.wanted);
  }
  under_way_.insert(get.request.key);
  advance(get);
}

void GetHandler::handle(const From<wire::ExpireRequest>& request) {
  const auto found = gets_.find(request.key);
  if (found != gets_.end()) found->second.expired = true;
}

void GetHandler::handle(const FreeStep& message) {
  const SessionId own = own_session(mail_.group.self);
  for (auto next = gets_.begin(); next != gets_.end() && next->first.session == own; ++next) {
    if (next->second.found.query.step_id == message.step_id) mail_.post(Cancel{next->first});
  }
}

void GetHandler::handle(const Cancel& cancel) {
  gets_.erase(cancel.key);
  under_way_.erase(cancel.key);
}

void GetHandler::resume_waiting() {
  for (auto next = under_way_.begin(); next != under_way_.end();) {
    const RequestKey key = *next++;
    if (!mail_.attempt(key, [&] { advance(gets_.at(key)); })) under_way_.erase(key);
  }
}

void GetHandler::advance(PendingGet& get) {
  if (get.phase == PendingGet::Phase::collecting) {
    if (!collect(get)) return;
    get.phase = PendingGet::Phase::converting;
    convert(get);
    if (!get.prefetched_for.empty()) return handle(Cancel{get.request.key});
    if (is_converting(get.plugin.result, get.parts)) mail_.post(AwaitsConversion{get.request.key});
  }
  const auto& result = get.plugin.result;
  const bool converting = is_converting(result, get.parts);
  if (converting && !get.expired) return;
  if (converting && result && !get.reader_can_run_plugin()) {
    throw Error(ErrorCode::timeout, "the time ran out while the plugin ran. Allow it longer.");
  }
  deliver(get);
}

bool GetHandler::ensure_readable(const PendingGet& get, BlockPart& part) {
  const wire::Form& form = get.request.get.form;
  const SpacePtr& on_gpu = part.block->gpu_space;
  if (!on_gpu || !form.as_stored || !form.plugin.empty() ||
      std::ranges::count(form.gpus, on_gpu->extent.segment->gpu()) == 0) {
    return writer_.ensure_readable(part);
  }
  part.space = on_gpu;
  return true;
}

bool GetHandler::collect(PendingGet& get) {
  for (; get.collected < get.parts.size(); ++get.collected) {
    BlockPart& part = get.parts[get.collected];
    if (part.block ? !ensure_readable(get, part) : part.replica->pending()) return false;
    if (part.block || part.replica->ready()) continue;
    if (const auto& failure = part.replica->failure) throw Error(failure->code, failure->message);
    locate_again(get);
    return false;
  }
  return true;
}

void GetHandler::convert(PendingGet& get) {
  const std::string& plugin = get.request.get.form.plugin;
  if (plugin.empty()) {
    const Access access = get.access();
    for (BlockPart& part : get.parts) {
      if (part.block && !get.request.get.form.as_stored) layouts_.assign(access, part, get.wanted);
    }
  } else if (get.plugin.run_here || !get.prefetched_for.empty()) {
    get.plugin.result = plugins_.cache.find(plugin, get.found);
    if (get.plugin.result) {
      if (get.prefetched_for.empty()) get.plugin.result->prefetched_for.clear();
      return;
    }
    for (BlockPart& part : get.parts) part.choose();
    get.plugin.result = plugins_.cache.start(plugin, get.found, get.parts, get.prefetched_for);
  }
}

void GetHandler::locate_again(PendingGet& get) {
  if (!get.prefetched_for.empty()) return handle(Cancel{get.request.key});
  under_way_.erase(get.request.key);
  get.phase = PendingGet::Phase::locating;
  get.parts.clear();
  get.collected = 0;
  mail_.post(get.found.query);
}

void GetHandler::deliver(PendingGet& get) {
  wire::Stats& stats = context_.memory.stats();
  if (const auto& result = get.plugin.result) {
    if (result->ready()) {
      ++stats.replica_hits;
      mail_.post(GetServed{get.request.key, GetServed::By::server});
      return answer(get, reply_with_result(*result), {result->space});
    }
    const auto& failure = result->failure;
    if (failure && (failure->code == ErrorCode::plugin || !get.reader_can_run_plugin())) {
      throw Error(failure->code, failure->message);
    }
    if (!get.reader_can_run_plugin()) return locate_again(get);
  }
  std::vector<SpacePtr> spaces;
  for (BlockPart& part : get.parts) {
    part.choose();
    spaces.push_back(part.space);
  }
  stats.replica_hits +=
      std::ranges::any_of(get.parts, [](auto& part) { return part.block && part.replica; });
  const Query& query = get.found.query;
  auto reply = reply_with_parts(query, get.parts, get.wanted.fields, !get.request.get.view);
  if (!get.request.get.form.gpus.empty()) reply.other_gpus = other_gpus(get.parts);
  auto converter = converter_of(get.found, get.parts, get.wanted);
  if (!get.request.get.form.plugin.empty()) {
    reply.selected = query.region.whole;
    reply.array_shape = query.shape;
    converter = GetServed::By::reader;
  }
  if (converter != GetServed::By::nobody) mail_.post(GetServed{get.request.key, converter});
  answer(get, std::move(reply), std::move(spaces));
}

void GetHandler::answer(const PendingGet& get, wire::GetReply reply, std::vector<SpacePtr> spaces) {
  const RequestKey key = get.request.key;
  if (!reply.data) leases_.grant(key, get.request.client, std::move(spaces), !get.request.get.view);
  mail_.to_flow(GetDone{key});
  mail_.answer(key, std::move(reply));
  handle(Cancel{key});
}

}  // namespace hetstage::server
