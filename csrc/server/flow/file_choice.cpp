#include "server/flow/file_choice.hpp"

#include "server/flow/waits.hpp"

namespace hetstage::server {
namespace {

using FileVerb = wire::FileOrder::Verb;

/// Whether the task can do anything before the job of `asker` has ended.
bool runs_beside(const Roster& roster, const std::string& task, const std::string& asker) {
  return !roster.find(task)->ended() && (task == asker || !roster.comes_after(task, asker));
}

bool has_waits(const Ledger& ledger, const std::string& task) {
  bool any = false;
  for_each_wait(ledger, [&](Ticket, const auto& wait) { any = any || wait.who.task == task; });
  return any;
}

/// Whether none of the tasks can go on before this rank does. Of a task with several, they may well
/// be waiting for another.
bool all_wait_for(const Ledger& ledger, const TaskSet& tasks, const std::string& waiter) {
  if (ledger.roster.find(waiter)->plan().ranks > 1) return false;
  const WaitGraph graph = wait_graph(ledger);
  return std::ranges::all_of(tasks, [&](const std::string& task) {
    return task == waiter || (is_blocked(ledger, task) && graph.waits_for(task, waiter));
  });
}

/// A reader that waits for a file may be waiting for any of its writers. It is taken to wait for
/// this one only when the others are not getting on either.
bool needs(const Ledger& ledger, const std::string& reader, const std::string& writer) {
  if (!wait_graph(ledger).waits_for(reader, writer)) return false;
  return std::ranges::none_of(ledger.file_orders | std::views::values, [&](const OpenOrder& order) {
    return order.who.task == reader && order.wait && order.wait->providers.contains(writer) &&
           std::ranges::any_of(order.wait->providers, [&](const std::string& other) {
             return other != writer && other != reader && !has_waits(ledger, other) &&
                    ledger.roster.find(other)->state.started;
           });
  });
}

[[noreturn]] void refuse_absent(const Ledger& ledger, const FileStream& stream,
                                const std::string& name, bool exists) {
  if (stream.names.contains(name)) {
    throw Error(ErrorCode::missing,
                "this task has read it and moved on, or it was skipped by `every`, `latest`, "
                "`share` or `when_full: drop`, and no newer version is to come. To have files stay "
                "longer, set `window` or `keep: all`.");
  }
  const auto has_ended = [&](const std::string& task) { return ledger.roster.find(task)->ended(); };
  throw Error(ErrorCode::missing,
              text(listed(stream.plan.writers),
                   std::ranges::all_of(stream.plan.writers, has_ended)
                       ? " ended without creating it."
                       : " has not created it, and cannot before this job ends.",
                   exists ? " The file on disk is from an earlier run, or was written past the "
                            "connector; if it is an input, narrow the pattern."
                          : " Check the name, and the folder."));
}

}  // namespace

std::optional<FileWait> await_writers(const Ledger& ledger, FileStream& stream,
                                      const std::string& name, const Who& who) {
  const Roster& roster = ledger.roster;
  if (const FileVersion* version = stream.pending(name)) {
    const Who& writer = version->writer.who;
    const bool is_lost = version->state == FileVersion::State::lost;
    if (!is_lost) {
      return FileWait{{writer.task},
                      text("waits for ", describe(writer), " to close ", in_quotes(name))};
    }
    // The launcher is to hear of the writer's end first, and may start it again.
    if (writer.task != who.task && runs_beside(roster, writer.task, who.task) &&
        roster.find(writer.task)->live.contains(writer.rank)) {
      return FileWait{{writer.task},
                      text("waits for ", in_quotes(name), ", which a process of ", describe(writer),
                           " has left unfinished")};
    }
    throw Error(ErrorCode::peer_failed,
                text("its writer, ", describe(writer), ", has ended or failed without closing it. ",
                     "See that writer's output for the cause."));
  }
  TaskSet writers;
  for (const std::string& task : stream.plan.writers) {
    const bool is_own_rank = task == who.task && roster.find(task)->live.size() == 1;
    if (!is_own_rank && runs_beside(roster, task, who.task)) writers.insert(task);
  }
  if (!writers.empty()) {
    const char* which = stream.names.contains(name) ? "a new version of " : "the file ";
    return FileWait{writers, text("waits for ", which, in_quotes(name), " from ", listed(writers))};
  }
  for (const std::string& task : stream.plan.writers) {
    if (!roster.find(task)->state.failed) continue;
    throw Error(ErrorCode::peer_failed, text("its writer, task ", in_quotes(task),
                                             ", has failed. See its output for the cause."));
  }
  return std::nullopt;
}

FileChoice choose_file(const Ledger& ledger, FileStream& stream, const std::string& name,
                       const Who& who, FileVerb verb, bool exists) {
  const auto reader = stream.reader(who);
  const bool is_known = stream.names.contains(name);
  FileVersion* pending = stream.pending(name);
  FileVersion* newest = stream.newest(name);
  const bool is_own = newest && newest->writer.who.task == who.task;
  if (!reader && !stream.is_written_by(who.task) && !is_known && verb != FileVerb::follow) {
    return {nullptr, await_writers(ledger, stream, name, who)};
  }
  if (!reader || (is_own && !pending))
    return {newest, pending ? await_writers(ledger, stream, name, who) : std::nullopt};
  if (!is_known && verb == FileVerb::follow) return {};

  const bool is_being_overwritten = pending && (pending->on_disk || stream.plan.needs_disk);
  FileVersion* next = stream.next_for(*reader, who.rank, name);
  const bool sees_disk = stream.plan.readers[*reader].newest;
  if (next && !is_being_overwritten && !(pending && sees_disk)) return {next};
  auto wait = await_writers(ledger, stream, name, who);
  if (pending) return {nullptr, wait};

  // It is opened again, unless the name is a stream of its own.
  FileVersion* held = stream.held_by(*reader, who.rank, name);
  const bool is_single = is_known && stream.names.at(name).closes == 1;
  const bool is_of_series = stream.is_of_series(name);
  if (held && (held == newest || is_single) &&
      (sees_disk || verb == FileVerb::follow ||
       (is_of_series && stream.is_settled(*reader, who.rank, *held)) ||
       (is_single && (!wait || all_wait_for(ledger, wait->providers, who.task))))) {
    return {held};
  }
  const bool was_skipped = is_of_series && (!newest || newest->readings[*reader].skipped);
  const bool may_come = !was_skipped || (!newest && stream.names.at(name).opened[*reader]);
  if (wait && may_come) return {nullptr, wait};
  const bool is_first_turn = !is_known && std::ranges::any_of(stream.plan.writers, [&](auto& task) {
    return !ledger.roster.find(task)->ended();
  });
  if (exists && (is_first_turn || (stream.plan.leaves_files && (is_single || sees_disk))))
    return {};
  refuse_absent(ledger, stream, name, exists);
}

std::optional<FileWait> delay_writing(const Ledger& ledger, FileStream& stream,
                                      const std::string& name, const Who& who, bool on_disk) {
  if (!stream.is_written_by(who.task)) {
    throw Error(ErrorCode::workflow,
                text("task ", in_quotes(who.task), " opens it for writing. Add ",
                     in_quotes(stream.plan.name), " to its `writes`, or open the file to read."));
  }
  const FileVersion* pending = stream.pending(name);
  if (pending && pending->state == FileVersion::State::closing) {
    return await_writers(ledger, stream, name, who);
  }
  if (pending && pending->state == FileVersion::State::writing) {
    throw Error(ErrorCode::invalid,
                text(describe(pending->writer.who), " is writing it. Let one writer at a time ",
                     "have it; ranks that write it together must use the MPI-IO driver."));
  }
  const std::string what = text("waits to write ", in_quotes(name), ": ");
  TaskSet tasks;
  // A disk holds one version of a name.
  if (const FileVersion* old = stream.newest(name);
      old && (on_disk || old->on_disk || stream.plan.needs_disk)) {
    for (const auto& open : old->opens) {
      if (open.who.task != who.task) tasks.insert(open.who.task);
    }
    for (std::size_t reader = 0; reader < stream.plan.readers.size(); ++reader) {
      const auto& [one, sees_disk, keeps] = stream.plan.readers[reader];
      if (!one.latest && !one.drop && !sees_disk && one.task != who.task &&
          stream.awaits(reader, *old) &&
          !(is_blocked(ledger, one.task) && needs(ledger, one.task, who.task))) {
        tasks.insert(one.task);
      }
    }
    if (!tasks.empty())
      return FileWait{tasks, what + listed(tasks) + " has yet to read and close it"};
  }
  for (const std::string& reader : stream.full_queues(who)) {
    if (!needs(ledger, reader, who.task)) tasks.insert(reader);
  }
  if (tasks.empty()) return std::nullopt;
  return FileWait{tasks, text(what, "the queue of ", listed(tasks), " is full")};
}

}  // namespace hetstage::server
