#include "server/flow/waits/out_of_space.hpp"

#include <ranges>

#include "server/flow/waits/waits.hpp"

namespace hetstage::server {

namespace {

/// The last of the earlier steps that slower ranks have yet to complete.
std::optional<Step> last_awaited(const OpenPut& put) {
  const Variable& variable = *put.variable;
  if (variable.kept() || variable.writers.only(put.who)) return std::nullopt;
  const auto end = std::make_reverse_iterator(variable.steps.lower_bound(put.step));
  const auto found = std::find_if(end, variable.steps.rend(), [&](const auto& entry) {
    return !entry.second.complete && !variable.closed(entry.first);
  });
  return found == variable.steps.rend() ? std::nullopt : std::optional(found->first);
}

}  // namespace

bool awaits_earlier_blocks(const OpenPut& put) { return last_awaited(put).has_value(); }

bool all_await_each_other(const Ledger& ledger) {
  const auto& crowds = ledger.waiting_puts;
  const auto first = crowds.lower_bound({OpenPut::State::starved});
  std::vector<std::pair<const Variable*, Step>> awaited;
  for (const auto& [wait, crowd] : QueueHeads(ledger, OpenPut::State::starved)) {
    const OpenPut& put = ledger.puts.at(crowd.front());
    const auto step = last_awaited(put);
    if (!step) return false;
    awaited.emplace_back(put.variable, *step);
  }
  const auto can_go_on = [&](const std::string& name, int rank) {
    const Task* task = ledger.roster.find(name);
    const auto is_its = [&](Ticket ticket) {
      const Who& who = ledger.puts.at(ticket).who;
      return who.rank == rank && who.task == name;
    };
    return !(task && has_left(*task, rank)) &&
           std::none_of(first, crowds.end(), [&](const auto& crowd) {
             return std::ranges::any_of(crowd.second, is_its);
           });
  };
  return std::ranges::none_of(awaited, [&](const auto& entry) {
    return entry.first->writers.any_at_or_before(entry.second, can_go_on);
  });
}

bool shed_for_room(Ledger& ledger) {
  bool any = false;
  for (Variable& variable : ledger.variables()) {
    if (variable.kept()) continue;
    const auto before = variable.steps.size();
    for (auto& [task, reader] : variable.readers) {
      if (reader.declared() && reader.lossy() && reader.running) variable.shed(reader, 1);
      if (!reader.declared()) variable.update(reader, [&, &reader = reader] { reader.let_go(); });
    }
    any = variable.released.shed() || any || variable.steps.size() < before;
  }
  return any;
}

bool Relief::can_feed(const OpenPut& put, const std::vector<Who>& viewers) {
  const std::string& writer = put.who.task;
  const auto [known, is_new] = will_free_.try_emplace({writer, put.step_id});
  if (is_new) known->second = will_free(put);
  // A client from outside holds nobody back, and may keep a view for ever.
  return known->second || std::ranges::any_of(viewers, [&](const Who& who) {
           return !who.outside && can_go_on(who.task, who.rank, writer);
         });
}

Relief::Ranks Relief::stuck_on(const std::string& writer) const {
  WaitGraph graph = wait_graph(ledger_);
  for (const auto& [wait, crowd] : QueueHeads(ledger_, OpenPut::State::starved)) {
    const OpenPut& put = ledger_.puts.at(crowd.front());
    if (awaits_earlier_blocks(put)) graph.add(put.who.task, put.variable->writers.tasks());
  }
  std::map<std::string, bool> needs{{writer, true}};
  const auto needs_writer = [&](const std::string& task) {
    const auto [known, is_new] = needs.try_emplace(task);
    if (is_new) known->second = graph.waits_for(task, writer) && is_blocked_or_gone(ledger_, task);
    return known->second;
  };
  Ranks stuck;
  for_each_wait(ledger_, [&](Ticket, const auto& wait) {
    if (wait.who.task != writer && wait.patience.stuck() &&
        std::ranges::all_of(providers(ledger_, wait), needs_writer)) {
      stuck.emplace(wait.who.task, wait.who.rank);
    }
  });
  for (const auto& [name, task] : ledger_.roster.tasks()) {
    const auto must_end_first = [&, &name = name](const std::string& other) {
      return ledger_.roster.comes_after(name, other) && needs_writer(other);
    };
    if (std::ranges::none_of(ledger_.roster.tasks() | std::views::keys, must_end_first)) continue;
    for (const int rank : task.live | std::views::keys) stuck.emplace(name, rank);
  }
  return stuck;
}

bool Relief::can_go_on(const std::string& task, int rank, const std::string& writer) {
  const Task* known = ledger_.roster.find(task);
  if (!known || !known->live.contains(rank) || task == writer) return false;
  const auto [stuck, is_new] = stuck_.try_emplace(writer);
  if (is_new) stuck->second = stuck_on(writer);
  return !stuck->second.contains({task, rank});
}

bool Relief::will_free(const OpenPut& put) {
  const auto will_release = [&](const auto& entry, Step step) {
    const auto& [task, reader] = entry;
    return std::ranges::all_of(reader.plan().ranks, [&, &task = task, &reader = reader](int rank) {
      return !reader.holds(step, rank) || can_go_on(task, rank, put.who.task);
    });
  };
  for (const Variable& variable : ledger_.variables()) {
    if (variable.kept() || variable.plan->readers.empty()) continue;
    for (const auto& [step, state] : variable.steps) {
      if (state.admitted && state.keeps == 0 && (state.has_blocks || state.id != put.step_id) &&
          std::ranges::all_of(variable.readers, [&, step = step](const auto& reader) {
            return will_release(reader, step);
          })) {
        return true;
      }
    }
  }
  for (const FileStream& stream : ledger_.streams) {
    for (const auto& [id, version] : stream.versions) {
      bool will_go = version.is_closed() && !version.reserved && !stream.plan.keep_all &&
                     !stream.plan.readers.empty() &&
                     (stream.is_held(version) || !stream.is_unread_output(version));
      for (std::size_t reader = 0; will_go && reader < stream.plan.readers.size(); ++reader) {
        const auto& [plan, newest, keeps, datasets] = stream.plan.readers[reader];
        const bool is_stuck = ledger_.roster.find(plan.task)->state.started
                                  ? is_blocked(ledger_, plan.task)
                                  : !ledger_.roster.find(plan.task)->plan().after.empty();
        will_go = !stream.holds(reader, version) ||
                  !(newest || is_stuck || stream.is_written_by(plan.task));
      }
      if (will_go) return true;
    }
  }
  return false;
}

}  // namespace hetstage::server
