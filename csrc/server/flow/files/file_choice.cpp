#include "server/flow/files/file_choice.hpp"

#include "server/flow/waits/waits.hpp"

namespace hetstage::server {
namespace {

using FileVerb = wire::FileCall::Verb;

/// Whether the task can do anything before the job of `asker` has ended.
bool runs_beside(const TaskTable& task_table, const std::string& task, const std::string& asker) {
  return !task_table.find(task)->ended() && (task == asker || !task_table.comes_after(task, asker));
}

bool has_waits(const FlowState& flow, const std::string& task) {
  bool any = false;
  for_each_wait(flow, [&](RequestKey, const auto& wait) { any = any || wait.client.task == task; });
  return any;
}

/// Whether all the tasks are blocked, directly or not, by `waiter`. False if that has several
/// ranks, since they may be waiting for another of those.
bool all_wait_for(const FlowState& flow, const TaskSet& tasks, const std::string& waiter) {
  if (flow.task_table.find(waiter)->plan().ranks > 1) return false;
  const WaitGraph graph = wait_graph(flow);
  return std::ranges::all_of(tasks, [&](const std::string& task) {
    return task == waiter || (is_blocked(flow, task) && graph.waits_for(task, waiter));
  });
}

/// Whether the reader is blocked by this writer. Any writer of the pattern could end a wait for a
/// file, so that counts only if the other writers are waiting too.
bool is_blocked_by(const FlowState& flow, const std::string& reader, const std::string& writer) {
  if (!wait_graph(flow).waits_for(reader, writer)) return false;
  return std::ranges::none_of(flow.file_calls | std::views::values, [&](const OpenFileCall& call) {
    return call.client.task == reader && call.wait && call.wait->providers.contains(writer) &&
           std::ranges::any_of(call.wait->providers, [&](const std::string& other) {
             return other != writer && other != reader && !has_waits(flow, other) &&
                    flow.task_table.find(other)->state.started;
           });
  });
}

/// Whether the tasks can do nothing until the reader has gone on. A wait for a full queue does not
/// count, as that lets a writer pass whose reader is blocked.
bool need_reader_to_go_on(const FlowState& flow, const TaskSet& tasks, const std::string& reader) {
  const auto is_held_back = [](const OpenFileCall& call) {
    return call.wait && call.request.writes();
  };
  return flow.waiting_puts.begin() == flow.waiting_puts.end() &&
         std::ranges::none_of(flow.file_calls | std::views::values, is_held_back) &&
         all_wait_for(flow, tasks, reader) &&
         std::ranges::all_of(tasks, [&](const std::string& task) {
           return task == reader || is_blocked_by(flow, task, reader);
         });
}

std::string writer_of(const FileVersion& version) {
  return version.program.empty() ? describe(version.writer.client) : version.program;
}

[[noreturn]] void refuse_stale(ErrorCode code) {
  throw Error(code,
              "only a placeholder is there, whose data this service does not have. It is from "
              "another service or an earlier run, or is a copy of a file that has since been "
              "replaced or removed. Delete it, or write it anew; to keep files, use the mode "
              "`both`.");
}

bool have_writers_ended(const FlowState& flow, const FileStream& stream) {
  return std::ranges::all_of(stream.plan.writers, [&](const std::string& task) {
    return flow.task_table.find(task)->ended();
  });
}

[[noreturn]] void refuse_absent(const FlowState& flow, const FileStream& stream,
                                const std::string& name) {
  if (stream.names.contains(name)) {
    throw Error(ErrorCode::missing,
                "this task has read it and moved on, or it was moved, removed, or skipped by "
                "`every`, `latest`, `share` or `when_full: drop`, and no newer version is to come. "
                "To have files stay longer, set `window` or `keep: all`.");
  }
  throw Error(ErrorCode::missing,
              text(listed(stream.plan.writers),
                   have_writers_ended(flow, stream)
                       ? " ended without creating it."
                       : " has not created it, and cannot before this job ends.",
                   " Check the name, and the folder."));
}

/// What is at the path now, once nobody is writing it.
FileChoice choose_as_on_disk(FlowState& flow, const OpenFileCall& call, const std::string& name) {
  FileStream& stream = *call.stream;
  const wire::FileCall& request = call.request;
  // The placeholder may be of a file that has been moved or copied while it is open.
  const auto [its_stream, shown] = find_file(flow, stream.run, request.found.id);
  FileVersion* pending = stream.pending(name);
  if (pending && pending->is_lost() && !has_failed_write(call, name)) pending = nullptr;
  if (!pending && shown && !shown->is_closed() && !shown->is_lost()) pending = shown;
  if (pending) {
    FileStream& owner = pending == shown ? *its_stream : stream;
    if (request.live && pending->is_live && pending->is_writing()) return {&owner, pending};
    if (pending->writer.process == call.process && pending->is_writing()) {
      throw Error(ErrorCode::invalid, "this process is still writing it. Close it first.");
    }
    return {.wait = await_writers(flow, owner, pending->name, call.client)};
  }
  const auto [owner, version] = file_at_path(flow, call, name);
  if (!version && request.found.is_placeholder()) {
    refuse_stale(stream.is_declared() ? ErrorCode::missing : ErrorCode::invalid);
  }
  return {owner, version};
}

/// For a task that declares that it reads the files.
FileChoice choose_from_stream(FlowState& flow, const OpenFileCall& call, const std::string& name,
                              std::size_t reader) {
  FileStream& stream = *call.stream;
  const ClientId& client = call.client;
  const wire::FileCall& request = call.request;
  const bool is_known = stream.names.contains(name);
  const bool sees_disk = stream.plan.readers[reader].newest;
  FileVersion* pending = stream.pending(name);
  FileVersion* newest = stream.newest(name);

  // The writer's host may have yet to report that a task has removed or replaced it.
  if (sees_disk && newest && !pending && !newest->is_gone && newest->path == request.path &&
      newest->site.inode == request.site.inode && newest->at_path != request.found &&
      !newest->on_disk) {
    return {};
  }

  const bool is_being_overwritten = pending && (pending->on_disk || stream.plan.needs_disk);
  FileVersion* next = stream.next_for(reader, client.rank, name);
  if (next && !is_being_overwritten && !(pending && sees_disk)) return {&stream, next};
  if (request.live && pending && pending->is_live && pending->is_writing()) {
    return {&stream, pending};
  }
  // A copy, or a file that this task knows by the name that it had before.
  const auto [owner, there] = file_at_path(flow, call, name);
  if (there && !pending &&
      (owner != &stream || there->name != name ||
       (there->metadata.name != name && !stream.names.at(name).opened[reader] &&
        !there->reader_uses[reader].skipped))) {
    return {owner, there};
  }
  FileVersion* held = stream.held_by(reader, client.rank, name);
  if (held && held == newest && !pending && request.live && held->is_live) return {&stream, held};
  auto wait = await_writers(flow, stream, name, client);
  if (wait && !is_known && request.found.is_ordinary()) {
    // It is an input, or is left from an earlier run. Only the writers can show which.
    if (need_reader_to_go_on(flow, wait->providers, client.task)) return {};
    const bool is_passed = std::ranges::all_of(
        wait->providers, [&](const auto& task) { return stream.has_passed_inputs(reader, task); });
    if (!sees_disk && (is_passed || stream.inputs.contains({name, reader})))
      return {.is_guess = true};
    wait->text += ", as the one on disk may be old (if it is an input, narrow the pattern)";
  }
  if (pending) return {.wait = wait};
  if (newest && newest->is_flushed && !wait && !newest->reader_uses[reader].skipped) {
    return {&stream, newest};
  }

  // A second open gets the same version, unless the writer rewrites this name.
  const bool is_single = is_known && stream.names.at(name).closes == 1;
  if (held && (held == newest || is_single) && !(sees_disk && held->is_gone)) {
    if (sees_disk || request.verb == FileVerb::open_target) return {&stream, held};
    // The report of a writer's last rename can arrive after that of its end.
    if (is_single && !wait) return {&stream, held, std::nullopt, have_writers_ended(flow, stream)};
    if (is_single && (stream.has_writer_moved_on(reader, client.rank, *held) ||
                      all_wait_for(flow, wait->providers, client.task))) {
      return {&stream, held, std::nullopt, true};
    }
  }
  const bool was_skipped =
      stream.is_of_series(name) && (!newest || newest->reader_uses[reader].skipped);
  const bool may_come = !was_skipped || (!newest && stream.names.at(name).opened[reader]);
  if (wait && may_come) return {.wait = wait};
  // The stream ends after its last version, although that is still on disk.
  const bool is_its_last = stream.plan.leaves_files && is_known && !is_single && !sees_disk;
  if (request.found.is_ordinary() && !is_its_last) return {};
  if (request.found.is_placeholder() && !is_known) refuse_stale(ErrorCode::missing);
  refuse_absent(flow, stream, name);
}

}  // namespace

FoundFile find_file(FlowState& flow, const std::string& run, wire::WriteId id) {
  for (FileStream& stream : flow.file_streams) {
    if (FileVersion* version = stream.run == run ? stream.find(id) : nullptr) {
      return {&stream, version};
    }
  }
  return {};
}

FoundFile file_at_path(FlowState& flow, const OpenFileCall& call, const std::string& name) {
  const wire::FileCall& request = call.request;
  FoundFile found = find_file(flow, call.stream->run, request.found.id);
  // A host that does not share the writer's folder has no placeholder.
  FileVersion* newest = call.stream->newest(name);
  if (newest && request.found.is_nothing() && !newest->site.shares(request.site)) {
    found = {call.stream, newest};
  }
  return found.version && found.version->is_closed() && !found.version->is_gone ? found
                                                                                : FoundFile{};
}

bool has_failed_write(const OpenFileCall& call, const std::string& name) {
  const FileVersion* pending = call.stream->pending(name);
  return pending && pending->is_lost() &&
         (pending->on_disk || pending->at_path == call.request.found);
}

std::optional<FileWait> await_readiness(const FlowState& flow, const FileStream& stream,
                                        const std::string& name, const ClientId& client) {
  const auto known = stream.names.find(name);
  if (!stream.plan.ready_at_end || known == stream.names.end()) return std::nullopt;
  const std::string& writer = known->second.task;
  if (writer.empty() || writer == client.task ||
      !runs_beside(flow.task_table, writer, client.task)) {
    return std::nullopt;
  }
  return FileWait{
      {writer},
      text("waits for ", in_quotes(writer), " to end, as ", in_quotes(name), " has `ready: end`")};
}

std::optional<FileWait> await_writers(const FlowState& flow, FileStream& stream,
                                      const std::string& name, const ClientId& client) {
  const TaskTable& task_table = flow.task_table;
  if (const FileVersion* version = stream.pending(name)) {
    const ClientId& writer = version->writer.client;
    if (!version->is_lost()) {
      return FileWait{stream.is_declared() ? TaskSet{writer.task} : TaskSet{},
                      text("waits for ", writer_of(*version), " to close ", in_quotes(name))};
    }
    // Wait until the launcher has seen the writer's end, as it may restart it.
    if (stream.is_declared() && writer.task != client.task &&
        runs_beside(task_table, writer.task, client.task) &&
        task_table.find(writer.task)->live.contains(writer.rank)) {
      return FileWait{{writer.task},
                      text("waits for ", in_quotes(name), ", which a process of ", describe(writer),
                           " has left unfinished")};
    }
    throw Error(
        ErrorCode::peer_failed,
        text("its writer, ", writer_of(*version), ", has ended or failed without closing it. ",
             "See that writer's output for the cause, and write the file anew."));
  }
  TaskSet writers;
  for (const std::string& task : stream.plan.writers) {
    const bool is_own_rank = task == client.task && task_table.find(task)->live.size() == 1;
    if (!is_own_rank && runs_beside(task_table, task, client.task)) writers.insert(task);
  }
  if (!writers.empty()) {
    const char* which = stream.names.contains(name) ? "a new version of " : "the file ";
    return FileWait{writers, text("waits for ", which, in_quotes(name), " from ", listed(writers))};
  }
  for (const std::string& task : stream.plan.writers) {
    if (!task_table.find(task)->state.failed) continue;
    throw Error(ErrorCode::peer_failed, text("its writer, task ", in_quotes(task),
                                             ", has failed. See its output for the cause."));
  }
  return std::nullopt;
}

FileChoice choose_file(FlowState& flow, const OpenFileCall& call, const std::string& name) {
  FileStream& stream = *call.stream;
  const ClientId& client = call.client;
  const wire::FileCall& request = call.request;
  const bool is_link = request.verb == FileVerb::open_target;
  if (!stream.is_declared()) {
    FileChoice choice = choose_as_on_disk(flow, call, name);
    if (!choice.version && !choice.wait && request.found.is_nothing() && !is_link &&
        !stream.is_removed_for_good(request.path, request.started_ns)) {
      choice.wait = {{}, text("waits for a program to write ", in_quotes(name))};
    }
    return choice;
  }
  if (auto wait = await_readiness(flow, stream, name, client)) return {.wait = wait};
  const auto reader = stream.reader(client);
  const bool is_known = stream.names.contains(name);
  if (!reader && !stream.is_written_by(client.task) && !is_known && !is_link &&
      !request.found.is_placeholder()) {
    return {.wait = await_writers(flow, stream, name, client)};
  }
  const FileVersion* newest = stream.newest(name);
  const bool is_own = newest && newest->writer.client.task == client.task && !stream.pending(name);
  if (!reader || is_own || (!is_known && is_link)) return choose_as_on_disk(flow, call, name);
  return choose_from_stream(flow, call, name, *reader);
}

void check_changeable(const OpenFileCall& call, const FileVersion* old) {
  const wire::PathState& found = call.request.found;
  const auto known = call.stream->names.find(call.name);
  const bool is_freed = known != call.stream->names.end() && known->second.freed != 0 &&
                        !call.stream->plan.leaves_files;
  if (old ? old->is_from_variables : is_freed && !found.is_ordinary()) {
    throw Error(ErrorCode::invalid,
                "it has been freed, or was put without HDF5, and so cannot be changed. Set "
                "`keep: all` or `ready: end`, or create it anew.");
  }
  if (!old && found.is_placeholder()) refuse_stale(ErrorCode::invalid);
}

std::optional<FileWait> delay_writing(const FlowState& flow, const OpenFileCall& call,
                                      bool on_disk) {
  FileStream& stream = *call.stream;
  const std::string& name = call.name;
  const ClientId& client = call.client;
  if (stream.is_declared() && !stream.is_written_by(client.task)) {
    throw Error(ErrorCode::workflow,
                text("task ", in_quotes(client.task), " opens it for writing. Add ",
                     in_quotes(stream.plan.name), " to its `writes`, or open the file to read."));
  }
  const FileVersion* pending = stream.pending(name);
  if (pending && pending->state == FileVersion::State::closing) {
    return await_writers(flow, stream, name, client);
  }
  if (pending && pending->is_writing()) {
    throw Error(ErrorCode::invalid,
                text(writer_of(*pending), " is writing it. Let one writer at a time ",
                     "have it; ranks that write it together must use the MPI-IO driver."));
  }
  if (!stream.is_declared()) return std::nullopt;
  const std::string what = text("waits to write ", in_quotes(name), ": ");
  TaskSet tasks;
  // A disk holds one version of a name.
  if (const FileVersion* old = stream.newest(name);
      old && (on_disk || old->on_disk || stream.plan.needs_disk)) {
    for (const auto& open : old->opens) {
      if (open.client.task != client.task) tasks.insert(open.client.task);
    }
    for (std::size_t reader = 0; reader < stream.plan.readers.size(); ++reader) {
      const auto& [one, sees_disk, keeps, datasets] = stream.plan.readers[reader];
      if (!queue_rules::is_lossy(one) && !sees_disk && one.task != client.task &&
          stream.awaits(reader, *old) &&
          !(is_blocked(flow, one.task) && is_blocked_by(flow, one.task, client.task))) {
        tasks.insert(one.task);
      }
    }
    if (!tasks.empty())
      return FileWait{tasks, what + listed(tasks) + " has yet to read and close it"};
  }
  for (const std::string& reader : stream.full_queues(client)) {
    if (!is_blocked_by(flow, reader, client.task)) tasks.insert(reader);
  }
  if (tasks.empty()) return std::nullopt;
  return FileWait{tasks, text(what, "the queue of ", listed(tasks), " is full")};
}

}  // namespace hetstage::server
