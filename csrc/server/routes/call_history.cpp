#include "server/routes/call_history.hpp"

#include "pool/free_list.hpp"
#include "route/log.hpp"
#include "server/core/dispatch.hpp"
#include "server/trace/row.hpp"

namespace hetstage::server {
namespace {

/// Beside the copy of a larger block, a round trip to the server costs little.
constexpr std::int64_t max_routed_block_bytes = 4 << 20;
constexpr std::size_t max_remembered_gets = 32;

bool is_routable(const wire::WaitMode& wait_mode, const Box& box, const wire::ElementType& type) {
  return wait_mode.may_reroute && box.volume() <= max_routed_block_bytes / type.size_bytes;
}

/// Whether more steps are in staging than the queues of running readers allow.
bool has_backlog(const Variable& variable) {
  return std::ranges::all_of(variable.readers | std::views::values, [&](const Reader& reader) {
    return !reader.running || reader.is_over_limit(std::ssize(variable.steps) - 2);
  });
}

void note_pattern(VariableHistory& history, WriterHistory& writer, const OpenPut& put,
                  const Dims& shape) {
  const auto note_change = [&](Step step) {
    history.regular_from = std::max(history.regular_from, step);
  };
  if (put.step > history.stored_step) {
    const Step stride = history.stored_step < 0 ? 0 : put.step - history.stored_step;
    if (std::exchange(history.stride, stride) != stride) note_change(history.stored_step);
    if (std::exchange(history.shape, shape) != shape) note_change(put.step);
    history.stored_step = put.step;
  }
  if (put.step != writer.stored_step) {
    if (writer.step_boxes != writer.boxes) note_change(writer.stored_step);
    writer.boxes.swap(writer.step_boxes);
    writer.step_boxes.clear();
    writer.step_bytes = 0;
    writer.stored_step = put.step;
  }
  writer.step_boxes.push_back(put.box);
}

}  // namespace

bool has_routable_options(const Variable& variable) {
  const auto is_plain = [](const Reader& reader) {
    return reader.ended() || (reader.declared() && !reader.selective() &&
                              !reader.follows_latest() && !reader.is_in_arrivals);
  };
  return !variable.kept() && variable.plan->keep_last == 0 &&
         (variable.policy == Policy::sahr || variable.policy == Policy::rad) &&
         std::ranges::all_of(variable.readers | std::views::values, is_plain);
}

void VariableHistory::forget_puts() {
  for (auto& [rank, writer] : writers) writer.puts.clear();
  recorded_from = newest_step + 1;
}

VariableHistory* CallHistory::find(const std::string& name) {
  if (const auto known = variables_.find(name); known != variables_.end()) return &known->second;
  const auto found = flow_.catalog.variables.find({name, {}});
  if (found == flow_.catalog.variables.end() || !found->second.plan) return nullptr;
  auto& history =
      variables_.emplace(name, VariableHistory{found->second, std::make_shared<VariableGroup>()})
          .first->second;
  history.group->variables.push_back(&history);
  return &history;
}

void CallHistory::add_name(const std::string& name) {
  VariableHistory* history = find(name);
  history ? call_.variables.push_back(history) : void(call_.is_steady = false);
}

void CallHistory::add_closed(const ClientId& client, const wire::EndStep& end) {
  if (end.names) {
    for (const std::string& name : *end.names) add_name(name);
  } else if (const Task* task = flow_.task_table.find(client.task)) {
    for (const Variable* variable : task->roles) {
      if (variable->plan && variable->writers.find(client)) add_name(variable->name);
    }
  }
}

void CallHistory::begin_call(RequestKey key, const ClientId& client, bool is_steady, bool writes) {
  call_.variables.clear();
  call_.writes = writes;
  call_.is_steady = is_steady && !client.outside && !flow_.stale_sessions.contains(key.session);
}

const RouteCall& CallHistory::classify(const AdmitPut& put) {
  begin_call(put.key, put.client,
             put.header.shape && !put.reserve && put.store == put.key.gateway() &&
                 is_routable(put.wait_mode, put.box, put.header.type),
             true);
  add_name(put.header.name);
  return call_;
}

const RouteCall& CallHistory::classify(const LocateGet& request) {
  begin_call(request.key, request.client, request.get.wait_mode.may_reroute, false);
  add_name(request.get.name);
  return call_;
}

const RouteCall& CallHistory::classify(const FlowRequest& forwarded) {
  const auto visit = [&]<class Body>(const Body& body) {
    bool is_steady = false;
    if constexpr (requires { body.wait_mode; }) is_steady = body.wait_mode.may_reroute;
    if constexpr (requires { body.may_reroute; }) is_steady = body.may_reroute;
    begin_call(forwarded.key, forwarded.client, is_steady,
               is_one_of<Body, wire::EndStep, wire::Finish>);
    if constexpr (std::is_same_v<Body, wire::EndStep>) {
      add_closed(forwarded.client, body);
    } else if constexpr (is_one_of<Body, wire::NextStep, wire::LatestStep>) {
      for (const std::string& name : body.names) add_name(name);
    } else if constexpr (std::is_same_v<Body, wire::NextArrivals>) {
      call_.is_steady = false;  // Once the loop has begun, its variables get no route.
      for (const wire::NextStep& stream : body.streams) {
        for (const std::string& name : stream.names) add_name(name);
      }
    } else if constexpr (is_one_of<Body, wire::Describe, wire::Release, wire::Finish, wire::Delete,
                                   wire::PinStep>) {
      add_name(body.name);
    }
  };
  std::visit(visit, forwarded.request);
  return call_;
}

bool CallHistory::note_call() {
  if (call_.variables.empty()) return false;
  if (call_.is_steady) return join_groups(), true;
  for (VariableHistory* history : call_.variables) {
    if (call_.writes || !history->is_dormant()) history->group->steady_steps = 0;
    if (call_.writes) history->forget_puts();
  }
  return false;
}

ReaderHistory& CallHistory::note_reader(const ClientId& client) {
  VariableHistory& history = *call_.variables.front();
  ReaderHistory& reader = history.readers[{client.task, client.rank}];
  reader.last_call = history.step_count;
  return reader;
}

VariableGroup* CallHistory::note(const LocateGet& request) {
  if (!note_call() || flow_.mail.group.size == 1) return nullptr;
  auto& [gets, now, forgotten, described] = note_reader(request.client);
  auto known = std::ranges::find(gets, request.get.selection, &ReaderHistory::Get::selection);
  if (known == gets.end() && gets.size() == max_remembered_gets) {
    known = std::ranges::min_element(gets, {}, &ReaderHistory::Get::last_call);
    forgotten = known->last_call;
    known->selection = request.get.selection;
  }
  known == gets.end() ? gets.push_back({request.get.selection, now}) : void(known->last_call = now);
  return nullptr;
}

VariableGroup* CallHistory::note(const FlowRequest& forwarded) {
  const auto& [key, client, request] = forwarded;
  const bool is_spread = flow_.mail.group.size > 1;
  if (is_spread && !client.outside && std::holds_alternative<wire::Hello>(request))
    gateways_[{client.task, client.rank}] = key.gateway();
  if (!note_call()) return nullptr;
  if (const auto* end = std::get_if<wire::EndStep>(&request)) {
    for (VariableHistory* history : call_.variables) {
      set_transactional(*history, true);
      history->is_closed_by_name = end->names.has_value();
      history->idle_steps += end->step > history->closed_step;
      history->closed_step = std::max(history->closed_step, end->step);
    }
  } else if (const auto* next = std::get_if<wire::NextStep>(&request);
             next && next->names.size() > 1) {
    call_.variables.front()->followed_as = names_text(next->names);
    for (VariableHistory* history : call_.variables) history->is_followed_with_others = true;
  } else if (is_spread && std::holds_alternative<wire::Describe>(request)) {
    ReaderHistory& reader = note_reader(client);
    reader.described = reader.last_call;
  }
  return nullptr;
}

std::optional<NodeId> CallHistory::gateway_of(const RankKey& rank) const {
  if (flow_.mail.group.size == 1) return 0;
  const auto found = gateways_.find(rank);
  return found == gateways_.end() ? std::nullopt : std::optional(found->second);
}

void CallHistory::join_groups() {
  const auto group = call_.variables.front()->group;
  for (const VariableHistory* history : call_.variables) {
    const auto other = history->group;
    if (other == group) continue;
    for (VariableHistory* member : other->variables) member->group = group;
    group->variables.insert(group->variables.end(), other->variables.begin(),
                            other->variables.end());
    group->backoff = std::max(group->backoff, other->backoff);
    group->steady_steps = 0;
  }
}

void CallHistory::set_transactional(VariableHistory& history, bool is_transactional) {
  if (std::exchange(history.is_transactional, is_transactional) == is_transactional) return;
  history.group->steady_steps = 0;
  if (!history.writers.empty()) history.forget_puts();
}

VariableGroup* CallHistory::note(const AdmitPut& put) {
  if (call_.variables.empty()) return nullptr;
  VariableHistory& history = *call_.variables.front();
  const Step step = put.header.step;
  history.step_count += step > history.newest_step;
  history.newest_step = std::max(history.newest_step, std::min(step, max_extent));
  history.most_idle_steps = std::max(history.most_idle_steps, std::exchange(history.idle_steps, 0));
  if (!note_call() || !history.variable.writers.find(put.client)) return nullptr;
  set_transactional(history, put.transaction != 0);
  VariableGroup& group = *history.group;
  if (history.type != put.header.type || history.ndim != put.box.ndim()) {
    if (history.type.size_bytes > 0) history.forget_puts();
    std::tie(history.type, history.ndim) = std::pair(put.header.type, put.box.ndim());
    group.steady_steps = 0;
  }
  WriterHistory& writer = history.writers[{put.client.task, put.client.rank}];
  std::tie(writer.step, writer.transaction) = std::tie(step, put.transaction);
  if (step <= group.newest_step) return nullptr;
  group.newest_step = step;
  ++group.steady_steps;
  return &group;
}

void CallHistory::note_stored(const PutIndexed& message) {
  const auto open = flow_.puts.find(message.key);
  if (open == flow_.puts.end() || message.key.is_replay()) return;
  const OpenPut& put = open->second;
  Variable& variable = *put.variable;
  const auto found = variables_.find(variable.name);
  if (found == variables_.end() || &found->second.variable != &variable) return;
  VariableHistory& history = found->second;
  const StepState* state = put.step_state();
  const auto known = history.writers.find({put.client.task, put.client.rank});
  if (known == history.writers.end() || put.expected || !state || !state->shape ||
      !is_routable(put.wait_mode, put.box, state->type) || !has_routable_options(variable) ||
      has_backlog(variable)) {
    history.group->steady_steps = 0;
    return history.forget_puts();
  }
  WriterHistory& writer = known->second;
  note_pattern(history, writer, put, *state->shape);
  const auto is_freed = [&](const routing::StagedPut& old) { return !variable.find(old.step); };
  while (!writer.puts.empty() && is_freed(writer.puts.front())) writer.puts.pop_front();
  // An old step can stay while later ones go, as when Dask has pinned it.
  if (std::ssize(writer.puts) > 2 * std::ssize(variable.steps) * writer.most_puts)
    std::erase_if(writer.puts, is_freed);
  if (!writer.puts.empty()) writer.varies |= writer.puts.back().box != put.box;
  writer.puts.push_back({put.block, put.step, *state->shape, put.box, message.attrs});
  // Attrs such as a time differ a little in length.
  const auto attrs_bytes = message.attrs.empty() ? 0 : 2 * std::ssize(message.attrs) + 256;
  writer.step_bytes += pool::round_up(put.box.volume() * state->type.size_bytes + attrs_bytes,
                                      route::block_alignment);
  writer.varies |= writer.most_bytes > 0 && writer.step_bytes > writer.most_bytes;
  writer.most_bytes = std::max(writer.most_bytes, writer.step_bytes);
  writer.most_attrs_bytes = std::max(writer.most_attrs_bytes, attrs_bytes);
  writer.most_puts = std::max(writer.most_puts, std::ssize(writer.step_boxes));
}

}  // namespace hetstage::server
