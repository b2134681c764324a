#include "server/gateway/get_handler.hpp"

#include "server/gateway/get_replies.hpp"
#include "base/text.hpp"

namespace hetstage::server {
namespace {

bool is_converting(const PluginResultPtr& result, const std::vector<Part>& parts) {
  const auto is_pending = [](const Part& part) { return part.replica && part.replica->pending(); };
  return (result && result->pending()) || std::ranges::any_of(parts, is_pending);
}

/// Of parts that have been chosen.
Served::By converter_of(const Found& found, const std::vector<Part>& parts, const Arrangement& as) {
  auto by = Served::By::nobody;
  for (const Part& part : parts) {
    if (!part.image().serves(part.lattice.bounds(), as)) return Served::By::reader;
    if (part.block && part.replica) by = Served::By::server;
  }
  const auto was_repacked = [&](const Fragment& fragment) {
    return fragment.block.home != found.ticket.gateway() &&
           !(as.fields.empty() && same_order(fragment.part.count, fragment.block.order, as.order));
  };
  return std::ranges::any_of(found.fragments, was_repacked) ? std::max(by, Served::By::sender) : by;
}

}  // namespace

void Outlet::handle(From<wire::Get>& request) {
  const wire::Form& form = request.body.form;
  if (!form.plugin.empty() && form.plugin_digest.empty() && !plugins_.has(form.plugin)) {
    throw Error(ErrorCode::invalid,
                text("layout ", in_quotes(form.plugin), " is neither a memory order nor a plugin. ",
                     "Use \"C\", \"F\", \"soa\" or a tuple of axes, or define it with @hs.reorg."));
  }
  mail_.to_flow(
      gets_[request.ticket].request = {request.ticket, request.who, std::move(request.body)});
}

void Outlet::handle(const StepBegun& step) {
  for (auto& [plugin, region, tasks] : plugins_.errands(step)) {
    const Ticket ticket{own_session(mail_.group.self), ++last_errand_};
    Serving& get = gets_[ticket];
    get.request = {ticket, {}, {.name = step.header.name, .form = {.plugin = plugin}}};
    get.askers = std::move(tasks);
    get.found.query = {ticket, step.step_id, step.header, *step.header.shape, region, step.policy};
    mail_.post(get.found.query);
  }
}

void Outlet::handle(Found& found) {
  const auto entry = gets_.find(found.ticket);
  if (entry == gets_.end() || entry->second.phase != Serving::Phase::locating) return;
  Serving& get = entry->second;
  get.found = std::move(found);
  const Query& query = get.found.query;
  const wire::Form& form = get.request.get.form;
  if (!form.plugin.empty() && get.askers.empty())
    get.plugin = plugins_.choose(get.request, get.found);
  get.phase = Serving::Phase::collecting;
  // Otherwise the elements are needed after all: a result in the making may find no room.
  if (get.plugin.result && get.plugin.result->ready()) return deliver(get);

  get.wanted = {query.region.array_order(form.layout.order(query.region.axes.size())),
                form.fields_of(query.header.type)};
  Demand demand = get.demand();
  if (!form.plugin.empty() || form.as_stored) demand.policy = Policy::rad;
  for (const Fragment& fragment : get.found.fragments) {
    if (fragment.block.home != mail_.group.self) {
      importer_.obtain(demand, fragment, get.wanted, query.header.type.size_bytes, get.parts);
    } else if (BlockPtr block = shelf_.find(fragment.block.id)) {
      intake_.summon(get.parts.emplace_back(fragment.part, std::move(block)));
    } else {
      return locate_again(get);
    }
  }
  under_way_.insert(get.request.ticket);
  advance(get);
}

void Outlet::handle(const From<wire::Expire>& request) {
  const auto found = gets_.find(request.ticket);
  if (found != gets_.end()) found->second.expired = true;
}

void Outlet::handle(const FreeStep& order) {
  const SessionId own = own_session(mail_.group.self);
  for (auto next = gets_.begin(); next != gets_.end() && next->first.session == own; ++next) {
    if (next->second.found.query.step_id == order.step_id) mail_.post(Cancel{next->first});
  }
}

void Outlet::handle(const Cancel& cancel) {
  gets_.erase(cancel.ticket);
  under_way_.erase(cancel.ticket);
}

void Outlet::settle() {
  for (auto next = under_way_.begin(); next != under_way_.end();) {
    const Ticket ticket = *next++;
    if (!mail_.attempt(ticket, [&] { advance(gets_.at(ticket)); })) under_way_.erase(ticket);
  }
}

void Outlet::advance(Serving& get) {
  if (get.phase == Serving::Phase::collecting) {
    if (!collect(get)) return;
    get.phase = Serving::Phase::converting;
    convert(get);
    if (!get.askers.empty()) return handle(Cancel{get.request.ticket});
    if (is_converting(get.plugin.result, get.parts))
      mail_.post(AwaitsConversion{get.request.ticket});
  }
  const auto& result = get.plugin.result;
  const bool converting = is_converting(result, get.parts);
  if (converting && !get.expired) return;
  if (converting && result && !get.reader_can_run_plugin()) {
    throw Error(ErrorCode::timeout, "the time ran out while the plugin ran. Allow it longer.");
  }
  deliver(get);
}

bool Outlet::collect(Serving& get) {
  for (; get.collected < get.parts.size(); ++get.collected) {
    Part& part = get.parts[get.collected];
    if (part.block ? !intake_.summon(part) : part.replica->pending()) return false;
    if (part.block || part.replica->ready()) continue;
    if (const auto& failure = part.replica->failure) throw Error(failure->code, failure->message);
    locate_again(get);
    return false;
  }
  return true;
}

void Outlet::convert(Serving& get) {
  const std::string& plugin = get.request.get.form.plugin;
  if (plugin.empty()) {
    const Demand demand = get.demand();
    for (Part& part : get.parts) {
      if (part.block && !get.request.get.form.as_stored)
        reorganizer_.assign(demand, part, get.wanted);
    }
  } else if (get.plugin.run_here || !get.askers.empty()) {
    get.plugin.result = plugins_.cache.find(plugin, get.found);
    if (get.plugin.result) {
      if (get.askers.empty()) get.plugin.result->askers.clear();
      return;
    }
    for (Part& part : get.parts) part.choose();
    get.plugin.result = plugins_.cache.start(plugin, get.found, get.parts, get.askers);
  }
}

void Outlet::locate_again(Serving& get) {
  if (!get.askers.empty()) return handle(Cancel{get.request.ticket});
  under_way_.erase(get.request.ticket);
  get.phase = Serving::Phase::locating;
  get.parts.clear();
  get.collected = 0;
  mail_.post(get.found.query);
}

void Outlet::deliver(Serving& get) {
  wire::Stats& stats = context_.memory.stats();
  if (const auto& result = get.plugin.result) {
    if (result->ready()) {
      ++stats.replica_hits;
      mail_.post(Served{get.request.ticket, Served::By::server});
      return answer(get, deliver_result(*result), {result->space});
    }
    const auto& failure = result->failure;
    if (failure && (failure->code == ErrorCode::plugin || !get.reader_can_run_plugin())) {
      throw Error(failure->code, failure->message);
    }
    if (!get.reader_can_run_plugin()) return locate_again(get);
  }
  std::vector<SpacePtr> spaces;
  for (Part& part : get.parts) {
    part.choose();
    spaces.push_back(part.space);
  }
  stats.replica_hits +=
      std::ranges::any_of(get.parts, [](auto& part) { return part.block && part.replica; });
  const Query& query = get.found.query;
  auto delivery = deliver_parts(query, get.parts, get.wanted.fields, !get.request.get.view);
  auto converter = converter_of(get.found, get.parts, get.wanted);
  if (!get.request.get.form.plugin.empty()) {
    delivery.selected = query.region.whole;
    delivery.array_shape = query.shape;
    converter = Served::By::reader;
  }
  if (converter != Served::By::nobody) mail_.post(Served{get.request.ticket, converter});
  answer(get, std::move(delivery), std::move(spaces));
}

void Outlet::answer(const Serving& get, wire::Delivery delivery, std::vector<SpacePtr> spaces) {
  const Ticket ticket = get.request.ticket;
  if (!delivery.data)
    leases_.grant(ticket, get.request.who, std::move(spaces), !get.request.get.view);
  mail_.to_flow(Delivered{ticket});
  mail_.answer(ticket, std::move(delivery));
  handle(Cancel{ticket});
}

}  // namespace hetstage::server
