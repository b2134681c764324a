#include "server/flow/files/file_control.hpp"

#include "server/flow/flow_journal.hpp"
#include "server/flow/waits/waits.hpp"

namespace hetstage::server {
namespace {

using Verb = wire::FileCall::Verb;
using FileState = FileVersion::State;

}  // namespace

void FileControl::handle(const From<wire::FileCall>& request) {
  const wire::FileCall& body = request.body;
  const std::string& run = flow_.task_table.at(request.client.task).state.run;
  OpenFileCall call{request.client, request.client.task, body};
  if (!body.task.empty()) {
    call.client = {qualified(run, body.task), body.rank};
    flow_.running_task(request.key, call.client).processes[body.rank].insert(call.process);
  }
  track_path(body, run);
  if (body.verb == Verb::rename || (!find_stream(call, run) && body.verb != Verb::join)) {
    return flow_.mail.answer(request.key, wire::FileReply{});
  }
  if (!call.stream) throw Error(ErrorCode::missing, "it has been freed meanwhile.");
  flow_.file_calls[request.key] = std::move(call);
  has_changes_ = true;
}

bool FileControl::find_stream(OpenFileCall& call, const std::string& run) {
  const wire::FileCall& request = call.request;
  if (request.verb >= Verb::join) {
    const auto [stream, version] = find_file(flow_, run, request.write);
    if (version) call.name = version->name;
    return (call.stream = stream);
  }
  if (request.task.empty()) call.stream = &flow_.undeclared_files(run);
  for (FileStream& stream : flow_.file_streams) {
    const bool has_part = stream.is_written_by(call.client.task) ||
                          std::ranges::any_of(stream.plan.readers, [&](const auto& reader) {
                            return reader.plan.task == call.client.task;
                          });
    if (!call.stream && stream.run == run && has_part && stream.matches(request.path)) {
      call.stream = &stream;
    }
  }
  // A file may be moved to a name that no pattern matches.
  if (!call.stream) call.stream = find_file(flow_, run, request.found.id).stream;
  if (call.stream) call.name = call.stream->name_of(request.path);
  return call.stream;
}

void FileControl::handle(const RequestCancelled& notice) {
  has_changes_ |= flow_.file_calls.erase(notice.key) > 0;
}

void FileControl::rank_ended(const Task& task, const ClientId& client) {
  for (FileStream& stream : flow_.file_streams) stream.end_rank(client);
  task_changed(task);
}

void FileControl::task_changed(const Task& task, bool starts_over) {
  const std::string& name = task.plan().name;
  for (FileStream& stream : flow_.file_streams) {
    if (stream.run != task.state.run || !stream.is_declared()) continue;
    has_changes_ = tasks_changed_ = true;
    if (starts_over) {
      for (const std::string& file : stream.rewind(task)) note_changed(flow_.changes, stream, file);
    }
    for (auto next = stream.versions.begin(); next != stream.versions.end();) {
      FileVersion& version = next++->second;
      if (task.ended() || !task.state.in_job) {
        std::erase_if(version.opens, [&](const auto& open) { return open.client.task == name; });
      }
      const bool is_its_own = starts_over && version.writer.client.task == name;
      if (is_its_own && version.is_writing()) abort_write(stream, version);
      if (is_its_own && version.is_lost()) {
        free(stream, version);
      } else if (task.ended() || !task.state.in_job || !stream.is_needed(version)) {
        stream.dirty.insert(version.id);
      }
    }
    for (std::size_t reader = 0; reader < stream.plan.readers.size(); ++reader) {
      const wire::ReaderPlan& plan = stream.plan.readers[reader].plan;
      if (plan.task != name || !task.ended() || task.state.failed || !plan.share.empty() ||
          stream.state.reader_totals[reader].opened_any) {
        continue;
      }
      flow_.warn(name, text("unopened ", stream.plan.name, " in ", name),
                 text("task ", in_quotes(unqualified(stream.run, name)), " reads ",
                      in_quotes(stream.plan.name), ", and opened no such file. Check the ",
                      "names on both sides, and that it uses a shared HDF5 of 1.14 or later. ",
                      "Ordinary files do not count: those in netCDF's classic formats, or those "
                      "that were written under a name outside the pattern."));
    }
  }
}

void FileControl::process_left(const std::string& process) {
  if (flow_.file_streams.empty()) return;
  has_changes_ = true;
  watchers_.erase(process);
  flow_.task_table.forget_process(process);
  for (FileStream& stream : flow_.file_streams) {
    for (auto next = stream.versions.begin(); next != stream.versions.end();) {
      auto& [id, version] = *next++;
      const auto is_its = [&](const auto& open) { return open.process == process; };
      if (std::erase_if(version.opens, is_its) > 0) stream.dirty.insert(id);
      if (version.is_writing() && version.writer.process == process) abort_write(stream, version);
    }
  }
}

void FileControl::end_run(const std::string& run) {
  std::erase_if(watchers_, [&](const auto& entry) { return entry.second.run == run; });
  for (auto next = flow_.file_calls.begin(); next != flow_.file_calls.end();) {
    const auto call = next++;
    if (call->second.stream->run != run) continue;
    flow_.mail.fail(call->first, ErrorCode::workflow, "the run has ended.");
    flow_.file_calls.erase(call);
  }
  for (OpenRead& read : flow_.reads | std::views::values) {
    if (read.file.first && read.file.first->run == run) read.file = {};
  }
  flow_.file_streams.remove_if([&](FileStream& stream) {
    if (stream.run != run) return false;
    stream.is_over = true;
    for (const FileId id : stream.versions | std::views::keys) stream.dirty.insert(id);
    close_and_free(stream);
    std::erase_if(flushed_, [&](const auto& entry) { return entry.first == &stream; });
    note_erased(flow_.changes, stream);
    return true;
  });
  reference_counts_.erase(run);
}

void FileControl::wake_calls() {
  has_changes_ = has_changes_ || flow_.must_recheck_reads || !flow_.file_calls.empty();
  while (std::exchange(has_changes_, false)) {
    bool changed = std::exchange(tasks_changed_, false);
    // All are counted before any is freed, as they may share parts.
    for (FileStream& stream : flow_.file_streams) {
      for (const FileId id : stream.dirty) {
        const auto found = stream.versions.find(id);
        if (found != stream.versions.end())
          set_referenced_steps(stream, found->second, found->second.parts);
      }
    }
    for (FileStream& stream : flow_.file_streams) {
      version_variables(stream);
      changed = close_and_free(stream) || changed;
    }
    if (changed) trim_flushes();
    flow_.must_recheck_reads = flow_.must_recheck_reads || changed;
    // Opens come first: a full queue lets a writer pass only while its reader is blocked.
    for (const bool writers : {false, true}) {
      for (auto next = flow_.file_calls.begin(); next != flow_.file_calls.end();) {
        const auto entry = next++;
        OpenFileCall& call = entry->second;
        if (writers != call.request.writes()) continue;
        // An open that waits for a name's first close need not be tried again after each put.
        const bool is_known = call.stream->newest(call.name) ||
                              call.stream->newest(call.request.alias) ||
                              call.request.found.is_ordinary();
        if (call.wait && !changed && !writers && !is_known) {
          continue;
        }
        const bool waited = std::exchange(call.wait, std::nullopt).has_value();
        bool over = true;
        flow_.mail.attempt(entry->first, [&] { over = try_answer(entry->first, call); });
        has_changes_ = has_changes_ || over || waited != call.wait.has_value();
        if (over) flow_.file_calls.erase(entry);
      }
    }
  }
  free_lingering_steps();
  answer_watchers();
}

bool FileControl::try_answer(RequestKey key, OpenFileCall& call) {
  const Verb verb = call.request.verb;
  flow_.check_session(key, call.client);
  if (verb == Verb::create || verb == Verb::change) return begin(key, call);
  if (verb == Verb::import_v1) return import_v1(key, call);
  if (verb == Verb::flush) return flush(key, call);
  return verb <= Verb::join ? open(key, call) : end(key, call);
}

bool FileControl::open(RequestKey key, OpenFileCall& call) {
  FileStream& stream = *call.stream;
  const wire::FileCall& request = call.request;
  const bool by_alias = stream.is_declared() && !stream.plan.glob.starts_with('/') &&
                        request.alias.find('/') == std::string::npos &&
                        !stream.names.contains(call.name) && stream.names.contains(request.alias);
  const std::string& name = by_alias ? request.alias : call.name;
  FileChoice choice{&stream};
  if (request.verb == Verb::join) {
    choice.version = stream.find(request.write);
    if (!choice.version) throw Error(ErrorCode::missing, "it has been freed meanwhile.");
    if (request.live) choice.version = &stream.newest_change_of(*choice.version);
  } else if (!stream.is_declared() || !(choice.version = stream.open_in(call.process, name))) {
    choice = choose_file(flow_, call, name);
  } else if (request.verb == Verb::open && choice.version->id < stream.names.at(name).newest) {
    const std::string task = in_quotes(unqualified(stream.run, call.client.task));
    flow_.warn(call.client.task, text("reopened ", stream.plan.name, " in ", call.client.task),
               text("task ", task, " opens ", in_quotes(name), " while it still has it open, ",
                    "and so gets the same version again. For the next, close the file first."));
  }
  if (choice.wait && request.blocking) return call.wait = std::move(choice.wait), false;

  wire::FileReply reply;
  if (FileVersion* version = choice.version) {
    if (request.verb != Verb::probe)
      add_open(*choice.stream, *version, {call.client, call.process});
    if (request.verb != Verb::probe && choice.is_guess) {
      stream.names.at(name).given[*stream.reader(call.client)].was_repeated = true;
    }
    reply = {
        version->write, version->metadata, {.step = -1}, version->on_disk, version->is_writing()};
    reply.log = version->log;
    if (version->is_from_variables) reply.variables = version->parts;
  } else if (choice.is_guess) {
    stream.inputs.insert(
        {{name, *stream.reader(call.client)}, {request.path, request.found.id, request.site}});
  } else if (!stream.is_declared() && !stream.pending(name)) {
    reply.is_unlisted = !stream.keys.contains(request.alias) && has_steps(request.alias);
    if (request.found.is_nothing()) reply.variables = variables_as_file(call);
  }
  if (choice.wait && reply.variables.empty()) {
    reply.awaited = choice.wait->text;
    reply.is_open = stream.pending(name) || !request.found.is_nothing();
  }
  flow_.mail.answer(key, std::move(reply));
  return true;
}

bool FileControl::begin(RequestKey key, OpenFileCall& call) {
  FileStream& stream = *call.stream;
  const wire::FileCall& request = call.request;
  const bool changes = request.verb == Verb::change;
  const auto reply = [&](const FileVersion& version) {
    const FileVersion* old = find_file(flow_, stream.run, version.replaces).version;
    wire::FileReply answer{version.write, version.metadata, {.step = -1}, version.on_disk};
    if (old && version.before >= 0) {
      answer.before = {old->metadata.name, version.before};
      answer.log = old->log;
      answer.is_followed = stream.is_lineage_open(version);
    }
    return flow_.mail.answer(key, std::move(answer)), true;
  };
  if (const FileVersion* begun = stream.find(request.write)) return reply(*begun);
  if (request.write == 0) throw Error(ErrorCode::invalid, "a write needs an id.");
  for (const FileStream& other : flow_.file_streams) {
    if (&other == &stream || other.run != stream.run || !other.is_declared() ||
        !stream.is_declared() || !other.names.contains(call.name)) {
      continue;
    }
    throw Error(ErrorCode::workflow,
                text("a file of ", in_quotes(other.plan.name), " is also called ",
                     in_quotes(call.name), ". Give both patterns the same `folder`."));
  }
  if (changes && !request.found.is_nothing() && has_failed_write(call, call.name)) {
    if ((call.wait = await_writers(flow_, stream, call.name, call.client))) return false;
  }
  FileVersion* pending = stream.pending(call.name);
  const bool is_busy = pending && !pending->is_lost();
  const auto [old_stream, old] = file_at_path(flow_, call, call.name);
  const bool is_there = old || !request.found.is_nothing();
  if (request.exclusive && is_there) {
    throw Error(ErrorCode::invalid, "it exists already (errno = 17).");
  }
  if (changes && !is_busy) check_changeable(call, old);
  if (changes && !is_busy && !is_there) return flow_.mail.answer(key, wire::FileReply{}), true;
  const bool on_disk = request.on_disk || (changes && (!old || old->on_disk));
  if ((call.wait = delay_writing(flow_, call, on_disk))) return false;

  if (pending) free(stream, *pending);
  const FileVersion* before = changes && !on_disk ? old : nullptr;
  FileVersion given{.metadata = choose_key(call, before),
                    .writer = {stream.is_declared() ? call.client : ClientId{}, call.process},
                    .before = before ? before->metadata.step : -1,
                    .on_disk = on_disk,
                    .write = request.write,
                    .name = call.name,
                    .path = request.path,
                    .at_path = request.found,
                    .site = request.site,
                    .program = request.program,
                    .replaces = old ? old->write : 0};
  if (before) given.parts = before->parts;
  if (before && before->path == request.path) given.first_write = before->lineage();
  given.continues = changes && old;
  return reply(stream.begin(std::move(given)));
}

wire::StepName FileControl::choose_key(const OpenFileCall& call, const FileVersion* before) {
  FileStream& stream = *call.stream;
  const wire::FileCall& request = call.request;
  wire::StepName metadata{call.name, before ? before->metadata.step + 1 : 0};
  const auto follow = [&](Step step) { metadata.step = std::max(metadata.step, step + 1); };
  if (stream.is_declared()) {
    if (stream.names.contains(metadata.name)) follow(stream.names.at(metadata.name).next - 1);
  } else {
    // Files of one name in two folders may be written at once, and must not share variables.
    const auto taken = stream.keys.find(request.alias);
    if (taken == stream.keys.end() || taken->second.path == request.path)
      metadata.name = request.alias;
    const Variable* stored = variable(stream, metadata.name);
    if (stored && !stored->steps.empty()) follow(stored->steps.rbegin()->first);
  }
  if (const auto key = stream.keys.find(metadata.name); key != stream.keys.end()) {
    for (const FileId id : key->second.versions) follow(stream.versions.at(id).next_step() - 1);
  }
  return metadata;
}

bool FileControl::import_v1(RequestKey key, OpenFileCall& call) {
  FileStream& stream = *call.stream;
  const wire::FileCall& request = call.request;
  // A placeholder of version 1 has no id, and may name the steps of another file.
  const bool is_unlisted = !request.parts.empty() &&
                           !reference_counts_[stream.run].contains(request.parts[0]) &&
                           !find_file(flow_, stream.run, request.found.id).version;
  if (!stream.is_declared() && is_unlisted && request.found.id != 0) {
    check_step(request.parts.front().step);
    FileVersion& version = stream.begin({.metadata = request.parts.front(),
                                         .parts = request.parts,
                                         .write = request.found.id,
                                         .name = call.name,
                                         .path = request.path,
                                         .site = request.site});
    stream.publish(version, request.found);
    version.is_flushed = false;
    begin_closing(stream, version);
  }
  flow_.mail.answer(key, wire::FileReply{});
  return true;
}

bool FileControl::end(RequestKey key, OpenFileCall& call) {
  FileStream& stream = *call.stream;
  const wire::FileCall& request = call.request;
  const Verb verb = request.verb;
  if (FileVersion* version = stream.find(request.write)) {
    if (verb == Verb::publish && version->state == FileState::closing) return false;
    stream.dirty.insert(version->id);
    if (verb == Verb::close) {
      std::erase_if(version->opens, [&](auto& open) { return open.process == call.process; });
    } else if (version->is_writing() && verb == Verb::apply) {
      apply_changes(stream, *version, request.changes);
    } else if (version->is_writing() && verb == Verb::publish) {
      wire::FileChanges changes = request.changes;
      changes.retired.push_back(version->log.variable.name);
      apply_changes(stream, *version, changes);
      version->log = {};
      version->parts = request.parts;
      publish(stream, *version, request.found);
      version->is_flushed = false;
      begin_closing(stream, *version);
      return false;
    } else if (version->is_writing()) {
      verb == Verb::fail ? abort_write(stream, *version) : free(stream, *version);
    }
  }
  flow_.mail.answer(key, wire::FileReply{});
  return true;
}

void FileControl::publish(FileStream& stream, FileVersion& version,
                          const wire::PathState& at_path) {
  const auto [old_stream, old] = find_file(flow_, stream.run, version.replaces);
  // One that has been moved away meanwhile lives on, as does the original of a copy.
  if (old && !version.is_flushed && old->path == version.path) old_stream->remove(*old);
  if (!version.is_flushed) notify_watchers(stream, version.name);
  stream.publish(version, at_path);
}

void FileControl::begin_closing(FileStream& stream, FileVersion& version) {
  std::ranges::sort(version.parts);
  version.state = FileState::closing;
  stream.closing.insert(version.id);
  stream.dirty.insert(version.id);
  notify_watchers(stream, version.name);
  has_changes_ = true;
}

void FileControl::abort_write(FileStream& stream, FileVersion& version) {
  std::ranges::copy(steps_put(stream, version), std::back_inserter(version.parts));
  if (version.is_flushed) return begin_closing(stream, version);
  // Under `exec` the path then shows what a disk would have: the file as it was, or as it is.
  if (!stream.is_declared() && (version.before >= 0 || version.on_disk)) {
    return free(stream, version);
  }
  set_referenced_steps(stream, version, std::exchange(version.parts, {}));
  version.state = FileState::lost;
  stream.dirty.insert(version.id);
}

std::vector<wire::StepName> FileControl::steps_put(const FileStream& stream,
                                                   const FileVersion& version) const {
  std::vector<wire::StepName> parts{version.metadata};
  const std::string prefix = version.metadata.name + "/";
  const auto& all = flow_.catalog.variables;
  for (auto next = all.lower_bound({prefix, {}});
       next != all.end() && next->first.first.starts_with(prefix); ++next) {
    if (next->second.run == stream.run && next->second.steps.contains(version.metadata.step)) {
      parts.push_back({next->first.first, version.metadata.step});
    }
  }
  return parts;
}

void FileControl::add_open(FileStream& stream, FileVersion& version, const FileVersion::Open& by) {
  const bool is_again = by.process != by_get && std::ranges::any_of(version.opens, [&](auto& open) {
                          return open.process == by.process;
                        });
  if (!is_again) version.opens.push_back(by);
  stream.dirty.insert(version.id);
  has_changes_ = true;
  const auto reader = stream.reader(by.client);
  if (!reader) return;
  stream.open(*reader, by.client.rank, version);
  if (!stream.piles_up(*reader)) return;
  flow_.warn(
      by.client.task, text("pile-up of ", stream.plan.name, " in ", by.client.task),
      text("files of ", in_quotes(stream.plan.name), " pile up, because not every rank of ",
           in_quotes(by.client.task), " opens each. Say which it wants with `every` or ",
           "`ranks` in its `reads`, or set `window` to give up those that it passes; if its ",
           "ranks drift apart, add a barrier."));
}

bool FileControl::close_and_free(FileStream& stream) {
  for (const FileId id : std::set(stream.closing)) {
    FileVersion& version = stream.versions.at(id);
    if (!have_watchers_confirmed(stream, version.name)) continue;
    for (const auto& [name, step] : version.parts) {
      Variable* part = step == version.metadata.step ? variable(stream, name) : nullptr;
      const StepState* state = part ? part->find(step) : nullptr;
      if (state) stream.state.bytes += state->covered * state->type.size_bytes;
    }
    stream.finish(version);
    // Under `exec`, waiting readers are woken to look at the path again.
    std::erase_if(flow_.file_calls, [&](const auto& entry) {
      const auto& [key, call] = entry;
      const bool is_due = !stream.is_declared() && call.stream == &stream &&
                          call.name == version.name && call.request.verb == Verb::probe &&
                          call.wait;
      if (is_due) flow_.mail.answer(key, wire::FileReply{});
      return is_due;
    });
    has_changes_ = true;
  }
  const bool changed = !stream.dirty.empty();
  while (!stream.dirty.empty()) {
    for (const FileId id : std::exchange(stream.dirty, {})) {
      const auto found = stream.versions.find(id);
      if (found != stream.versions.end() && !stream.is_needed(found->second))
        free(stream, found->second);
      note_changed(flow_.changes, stream, id);
    }
  }
  return changed;
}

void FileControl::set_referenced_steps(const FileStream& stream, FileVersion& version,
                                       std::vector<wire::StepName> parts) {
  if (parts == version.referenced) return;
  auto& counts = reference_counts_[stream.run];
  for (const wire::StepName& part : parts) ++counts[part];
  for (const wire::StepName& part : std::exchange(version.referenced, std::move(parts))) {
    if (--counts.at(part) > 0) continue;
    counts.erase(part);
    Variable* owner = variable(stream, part.name);
    if (!owner || (owner->plan && !owner->plan->readers.empty())) continue;
    owner->erase(part.step);
    owner->of_freed_file = true;
    flow_.must_recheck_reads = true;
  }
}

void FileControl::free(FileStream& stream, FileVersion& version) {
  const std::string name = version.name;
  // A writer's last put can arrive after the news of its death.
  if (!version.is_closed() || version.is_flushed) {
    set_referenced_steps(stream, version, steps_put(stream, version));
  }
  set_referenced_steps(stream, version, {});
  stream.erase(version.id);
  note_changed(flow_.changes, stream, name);
  if (!stream.with_placeholder(name)) notify_watchers(stream, name);
  flow_.must_recheck_reads = true;
}

void FileControl::release_closed_files() {
  for (FileStream& stream : flow_.file_streams)
    has_changes_ = stream.release_closed() || has_changes_;
  if (has_changes_) wake_calls();
}

Variable* FileControl::variable(const FileStream& stream, const std::string& name) {
  const auto found = flow_.catalog.variables.find({name, stream.run});
  return found == flow_.catalog.variables.end() ? nullptr : &found->second;
}

void FileControl::report(const std::string& run, wire::Status& status) {
  for (FileStream& stream : flow_.file_streams) {
    if (stream.run != run || !stream.is_declared()) continue;
    std::erase_if(status.variables, [&](const wire::VariableStatus& one) {
      const Variable* known = variable(stream, one.name);
      return known && !known->plan && (stream.names.contains(one.name) || stream.file_of(one.name));
    });
    auto& all = status.variables.emplace_back(wire::VariableStatus{
        .name = stream.plan.name,
        .steps_complete = stream.state.closes,
        .steps_held = std::ssize(stream.versions),
        .bytes_put = stream.state.bytes,
        .run = run,
    });
    if (stream.state.closes > 0) all.latest_step = stream.state.closes - 1;
    for (std::size_t reader = 0; reader < stream.plan.readers.size(); ++reader) {
      const auto& totals = stream.state.reader_totals[reader];
      all.readers.push_back({unqualified(run, stream.plan.readers[reader].plan.task),
                             totals.opened_any ? std::optional(totals.reached) : std::nullopt,
                             totals.skipped});
    }
  }
}

}  // namespace hetstage::server
