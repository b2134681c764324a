#include "server/routes/call_history.hpp"

#include "pool/free_list.hpp"
#include "route/log.hpp"
#include "server/core/dispatch.hpp"
#include "server/trace/row.hpp"

namespace hetstage::server {
namespace {

/// Beside the copy of a larger block, a round trip to the server costs little.
constexpr std::int64_t max_routed_block_bytes = 4 << 20;
constexpr std::int64_t max_routed_attrs_bytes = 4 << 10;

bool is_routable(const wire::Put& put) {
  const auto size_bytes = put.size_bytes();
  return put.wait_mode.may_reroute && put.header.shape && !put.reserve && !put.loan && size_bytes &&
         *size_bytes <= max_routed_block_bytes && std::ssize(put.attrs) <= max_routed_attrs_bytes;
}

/// Whether more steps are in staging than the queues of running readers allow.
bool has_backlog(const Variable& variable) {
  return std::ranges::all_of(variable.readers | std::views::values, [&](const Reader& reader) {
    return !reader.running || reader.is_over_limit(std::ssize(variable.steps) - 2);
  });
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

const RouteCall& CallHistory::classify(RequestKey key, const ClientId& client,
                                       const wire::Request& request) {
  call_.variables.clear();
  const auto visit = [&]<class Body>(const Body& body) {
    call_.writes = is_one_of<Body, wire::Put, wire::EndStep, wire::Finish>;
    if constexpr (std::is_same_v<Body, wire::Put>) {
      call_.is_steady = is_routable(body);
    } else if constexpr (requires { body.wait_mode; }) {
      call_.is_steady = body.wait_mode.may_reroute;
    } else if constexpr (requires { body.may_reroute; }) {
      call_.is_steady = body.may_reroute;
    } else {
      call_.is_steady = false;
    }
    if constexpr (std::is_same_v<Body, wire::Put>) {
      add_name(body.header.name);
    } else if constexpr (std::is_same_v<Body, wire::EndStep>) {
      add_closed(client, body);
    } else if constexpr (is_one_of<Body, wire::NextStep, wire::LatestStep>) {
      for (const std::string& name : body.names) add_name(name);
    } else if constexpr (std::is_same_v<Body, wire::NextArrivals>) {
      call_.is_steady = false;  // Once the loop has begun, its variables get no route.
      for (const wire::NextStep& stream : body.streams) {
        for (const std::string& name : stream.names) add_name(name);
      }
    } else if constexpr (is_one_of<Body, wire::Get, wire::Describe, wire::Release, wire::Finish,
                                   wire::Delete, wire::PinStep>) {
      add_name(body.name);
    }
  };
  std::visit(visit, request);
  call_.is_steady &= !client.outside && !flow_.stale_sessions.contains(key.session);
  return call_;
}

VariableGroup* CallHistory::note(const ClientId& client, const wire::Request& request) {
  if (call_.variables.empty()) return nullptr;
  VariableHistory& first = *call_.variables.front();
  const auto* put = std::get_if<wire::Put>(&request);
  if (put) {
    first.newest_step = std::max(first.newest_step, std::min(put->header.step, max_extent));
    first.most_idle_steps = std::max(first.most_idle_steps, std::exchange(first.idle_steps, 0));
  }
  if (!call_.is_steady) {
    for (VariableHistory* history : call_.variables) {
      if (call_.writes || !history->is_dormant()) history->group->steady_steps = 0;
      if (call_.writes) history->forget_puts();
    }
    return nullptr;
  }
  join_groups();
  if (const auto* end = std::get_if<wire::EndStep>(&request)) {
    for (VariableHistory* history : call_.variables) {
      set_transactional(*history, true);
      history->is_closed_by_name = end->names.has_value();
      history->idle_steps += end->step > history->closed_step;
      history->closed_step = std::max(history->closed_step, end->step);
    }
  } else if (const auto* next = std::get_if<wire::NextStep>(&request);
             next && next->names.size() > 1) {
    first.followed_as = names_text(next->names);
    for (VariableHistory* history : call_.variables) history->is_followed_with_others = true;
  }
  return put ? note_put(first, client, *put) : nullptr;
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

VariableGroup* CallHistory::note_put(VariableHistory& history, const ClientId& client,
                                     const wire::Put& put) {
  if (!history.variable.writers.find(client)) return nullptr;
  set_transactional(history, put.transaction != 0);
  VariableGroup& group = *history.group;
  if (history.type != put.header.type || history.ndim != put.box.ndim()) {
    if (history.type.size_bytes > 0) history.forget_puts();
    std::tie(history.type, history.ndim) = std::pair(put.header.type, put.box.ndim());
    group.steady_steps = 0;
  }
  WriterHistory& writer = history.writers[{client.task, client.rank}];
  if (std::exchange(writer.step, put.header.step) != put.header.step)
    writer.step_puts = writer.step_bytes = 0;
  writer.transaction = put.transaction;
  if (put.header.step <= group.newest_step) return nullptr;
  group.newest_step = put.header.step;
  ++group.steady_steps;
  return &group;
}

void CallHistory::handle(const StorePut& message) {
  const auto& [client, put, admitted] = message;
  const auto found = variables_.find(put.header.name);
  if (found == variables_.end() || admitted.key.is_replay() || !is_routable(put)) return;
  VariableHistory& history = found->second;
  Variable& variable = history.variable;
  const auto known = history.writers.find({client.task, client.rank});
  if (known == history.writers.end() || admitted.expected || !has_routable_options(variable) ||
      has_backlog(variable)) {
    history.group->steady_steps = 0;
    return history.forget_puts();
  }
  WriterHistory& writer = known->second;
  const auto is_freed = [&](const WriterHistory::Put& old) {
    return !variable.find(old.request.header.step);
  };
  while (!writer.puts.empty() && is_freed(writer.puts.front())) writer.puts.pop_front();
  // An old step can stay while later ones go, as when Dask has pinned it.
  if (std::ssize(writer.puts) > 2 * std::ssize(variable.steps) * writer.most_puts)
    std::erase_if(writer.puts, is_freed);
  if (const Step step = put.header.step; step > history.stored_step) {
    history.stride = history.stored_step < 0 ? 0 : step - history.stored_step;
    history.stored_step = step;
  }
  const auto size_bytes = *put.size_bytes();
  if (!writer.puts.empty()) writer.varies |= writer.puts.back().request.box != put.box;
  writer.puts.push_back(
      {admitted.key, admitted.block, {put.header, put.box, put.order, put.attrs}});
  // Attrs such as a time differ a little in length.
  const auto attrs_bytes = put.attrs.empty() ? 0 : 2 * std::ssize(put.attrs) + 256;
  writer.step_bytes += pool::round_up(size_bytes + attrs_bytes, route::block_alignment);
  writer.varies |= writer.most_bytes > 0 && writer.step_bytes > writer.most_bytes;
  writer.most_bytes = std::max(writer.most_bytes, writer.step_bytes);
  writer.most_puts = std::max(writer.most_puts, ++writer.step_puts);
}

void CallHistory::handle(const Cancel& cancel) {
  const auto open = flow_.puts.find(cancel.key);
  const auto found =
      open == flow_.puts.end() ? variables_.end() : variables_.find(open->second.variable->name);
  if (found == variables_.end()) return;
  const ClientId& client = open->second.client;
  const auto known = found->second.writers.find({client.task, client.rank});
  if (known == found->second.writers.end()) return;
  WriterHistory& writer = known->second;
  if (std::erase_if(writer.puts, [&](const auto& put) { return put.key == cancel.key; }) > 0) {
    writer.step_puts = writer.step_bytes = 0;
  }
}

}  // namespace hetstage::server
