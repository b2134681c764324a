// What a writer changes while its file is open, and `steps("FILE/PATH")` over its flushes.

#include "server/flow/files/file_control.hpp"
#include "server/flow/waits/waits.hpp"

namespace hetstage::server {
namespace {

/// For a follower that no workflow declares.
const wire::ReaderPlan undeclared_follower{.queue = 4, .drop = true};

/// Throws Error if the task followed this dataset at a crash, and `needs` says that it asks for one
/// of the steps from before.
template <class Predicate>
void check_not_lost(FlowState& flow, const ClientId& client, const Variable& variable,
                    const Predicate& needs) {
  for (FileStream& stream : flow.file_streams) {
    if (stream.run != variable.run) continue;
    for (const FileId id : stream.with_lost_flushes) {
      const FileVersion& version = stream.versions.at(id);
      for (const FollowerRecord& record : version.followers) {
        if (!record.is_lost || record.task != client.task || record.last < 0 ||
            std::ranges::count(record.names, variable.label) == 0 || !needs(version, record)) {
          continue;
        }
        throw Error(ErrorCode::missing,
                    text("the flushes of ", in_quotes(version.name), " up to step ", record.last,
                         " were lost in a crash of the service, though the file is whole. Resume ",
                         "or restart this task, to go on with the next flush or the closed file."));
      }
    }
  }
}

}  // namespace

bool FileControl::flush(RequestKey key, OpenFileCall& call) {
  FileStream& stream = *call.stream;
  const wire::FileCall& request = call.request;
  wire::FileReply reply;
  if (FileVersion* version = stream.find(request.write); version && version->is_writing()) {
    if (request.changes.serial > version->changes) {
      apply_changes(stream, *version, request.changes);
      version->is_live = version->is_live || request.live;
      publish(stream, *version, request.found);
    }
    if ((call.wait = await_followers(*version, call.client))) return false;
    // After the first flush, loops that have been waiting are not yet known as followers.
    reply.is_followed =
        request.changes.serial == 1 || (version->flushes && !version->flushes->followers.empty());
  }
  flow_.mail.answer(key, std::move(reply));
  return true;
}

void FileControl::apply_changes(FileStream& stream, FileVersion& version,
                                const wire::FileChanges& changes) {
  if (changes.serial <= version.changes) return;
  version.changes = changes.serial;
  const Step step = version.metadata.step;
  const auto own = [&](const std::string& name) {
    Variable* found =
        name.starts_with(version.metadata.name + "/") ? variable(stream, name) : nullptr;
    const StepState* state = found && !found->plan ? found->find(step) : nullptr;
    if (!state || !state->admitted) return static_cast<Variable*>(nullptr);
    found->of_freed_file = flow_.must_recheck_reads = true;
    return found;
  };
  // All are taken out first, as two may swap their names.
  std::vector<std::pair<Variable*, StepState>> moved;
  for (const auto& [from, to] : changes.renamed) {
    Variable& target = flow_.catalog.to_write(flow_.task_table.at(version.writer.process), 0, to);
    Variable* source = own(from);
    if (!source || target.plan || source->find(step)->open_puts > 0) continue;
    moved.emplace_back(&target, source->hand_over(step));
  }
  for (const std::string& name : changes.retired) {
    if (Variable* retired = own(name)) retired->erase(step);
  }
  for (auto& [target, state] : moved) {
    if (target->find(step)) target->free(step);
    target->take_over(step, std::move(state));
  }
  if (changes.log.size_bytes > 0) version.log = changes.log;
  if (changes.log.size_bytes > 0 || !changes.datasets.empty())
    add_steps(stream, version, changes.datasets);
}

void FileControl::add_steps(FileStream& stream, FileVersion& version,
                            const std::vector<wire::FlushedDataset>& datasets) {
  std::map<std::string, Snapshot> states;
  for (const auto& [name, source, shape] : datasets) {
    Variable* owner = variable(stream, source.name);
    const StepState* state = owner ? owner->find(source.step) : nullptr;
    if (state && !owner->plan && shape.size() == state->reach.size() &&
        fits(shape, state->type.size_bytes)) {
      states[name] = {.source = owner->retain(source.step), .shape = shape};
    }
  }
  if (!version.flushes) {
    // After a crash of the service, they go on from the last step that a follower may have had.
    version.flushes =
        std::make_shared<FlushedSteps>(std::max(version.metadata.step, version.last_step + 1));
    flushed_.emplace(&stream, version.id);
    // A task that names datasets is due their first flush too, however late it asks. After a crash,
    // those go on that were following.
    for (std::size_t reader = 0; reader < stream.plan.readers.size(); ++reader) {
      const wire::FileReaderPlan& one = stream.plan.readers[reader];
      if (one.newest || stream.plan.ready_at_end || version.reader_uses[reader].skipped) continue;
      for (const FollowerRecord& record : version.followers) {
        if (record.task != one.plan.task) continue;
        version.flushes->followers.try_emplace({record.task, record.names}, one.plan,
                                               record.is_lossy && !queue_rules::is_lossy(one.plan));
      }
      for (const std::string& name : one.datasets) {
        if (version.last_step >= 0 || !name.starts_with(version.metadata.name + "/")) continue;
        version.flushes->followers.try_emplace({one.plan.task, {name}}, one.plan, false);
      }
    }
  }
  version.flushes->add(std::move(states));
  if (!version.flushes->followers.empty()) version.last_step = version.flushes->last();
  version.flushes->update(version.followers);
}

std::optional<FileWait> FileControl::await_followers(FileVersion& version, const ClientId& writer) {
  if (!version.flushes) return std::nullopt;
  TaskSet tasks;
  for (const std::string& task : version.flushes->full_queues()) {
    const Task* reader = flow_.task_table.find(task);
    if (!reader || reader->ended() || task == writer.task) continue;
    if (!is_blocked(flow_, task) || !wait_graph(flow_).waits_for(task, writer.task)) {
      tasks.insert(task);
    } else if (!version.flushes->has_offered_to(task)) {
      version.flushes->forget(task);  // It wants the closed file.
    }
  }
  if (tasks.empty()) return std::nullopt;
  return FileWait{tasks, text("waits to go on from a flush of ", in_quotes(version.name),
                              ": the queue of ", listed(tasks), " is full")};
}

void FileControl::trim_flushes() {
  std::erase_if(flushed_, [&](const auto& entry) {
    const auto found = entry.first->versions.find(entry.second);
    if (found == entry.first->versions.end() || !found->second.flushes) return true;
    FlushedSteps& flushes = *found->second.flushes;
    std::erase_if(flushes.followers, [&](const auto& follower) {
      const Task* task = flow_.task_table.find(follower.first.first);
      return !task || task->ended();
    });
    flushes.trim();
    if (!found->second.is_writing() && flushes.followers.empty()) found->second.flushes.reset();
    return !found->second.flushes;
  });
}

void FileControl::free_lingering_steps() {
  std::erase_if(flow_.storage.lingering, [&](const auto& step) {
    if (step.use_count() > 1) return false;
    return flow_.mail.to_all(FreeStep{step->id}), true;
  });
}

bool FileControl::offer_flush(OpenRead& read, const wire::NextStep& next,
                              std::optional<wire::StepOffer>& offer) {
  const ClientId& client = read.client;
  for (const Variable* variable : read.streams()) {
    check_not_lost(flow_, client, *variable, [&](const FileVersion&, const FollowerRecord& record) {
      return next.after < record.last && !record.is_lossy && !next.latest;
    });
  }
  if (flushed_.empty()) return false;
  FlushedSteps::Loop loop{client.task, {}};
  for (const Variable* variable : read.streams()) loop.second.push_back(variable->label);
  bool is_open = false;
  for (const auto& [stream, id] : flushed_) {
    const auto found = stream->versions.find(id);
    if (found == stream->versions.end() || stream->run != read.streams().front()->run) continue;
    FileVersion& version = found->second;
    FlushedSteps* flushes = version.flushes.get();
    const auto is_its = [&](const std::string& name) {
      return name.starts_with(version.metadata.name + "/");
    };
    if (!flushes || !std::ranges::all_of(loop.second, is_its)) continue;
    const auto reader = stream->reader(client);
    const auto* plan = reader ? &stream->plan.readers[*reader] : nullptr;
    const bool latest = next.latest || (plan && plan->plan.latest);
    if (reader &&
        (version.reader_uses[*reader].skipped || plan->newest || stream->plan.ready_at_end)) {
      continue;
    }
    const FileVersion* closed =
        client.outside ? nullptr : stream->with_steps(next, version.name, client);
    if (closed && (closed->id < id || (latest && closed->id > id))) continue;

    // The actual loop replaces those that were expected from the task's `reads`.
    if (!flushes->has_offered_to(client.task)) flushes->forget(client.task);
    const auto follower =
        flushes->followers.try_emplace(loop, plan ? plan->plan : undeclared_follower, latest).first;
    follower->second.reader.restore(client.rank, {});  // Undeclared ranks become known as they ask.
    const auto step = flushes->peek(loop, next.after, latest);
    is_open = is_open || version.is_writing();
    if (!step) continue;
    flushes->offer(loop, client.rank, next.after, *step);
    version.last_step = flushes->last();
    flushes->update(version.followers);
    if (reader) stream->open(*reader, client.rank, version);
    stream->dirty.insert(id);
    read.file_wait.reset();
    offer = {step};
    return has_changes_ = true;
  }
  // Keep a client from outside waiting: the variable's writer may have ended before the file is
  // closed.
  return is_open && client.outside;
}

bool FileControl::find_snapshot(OpenRead& read) {
  if (read.snapshot || read.queried || read.file.first) return read.snapshot != nullptr;
  check_not_lost(flow_, read.client, *read.variable, [&](const auto& version, const auto& record) {
    return record.has_begun && version.metadata.step <= read.step && read.step <= record.last;
  });
  for (const auto& [stream, id] : flushed_) {
    const auto found = stream->versions.find(id);
    if (found == stream->versions.end() || stream->run != read.variable->run) continue;
    const FlushedSteps* flushes = found->second.flushes.get();
    if (!flushes || !flushes->has(read.variable->label)) continue;
    // To all but its followers, the version's own step is the closed file's.
    const bool follows = flushes->has_offered_to(read.client.task);
    if (read.step < flushes->first + !follows || read.step > flushes->last()) continue;
    if (const Snapshot* state = flushes->find(read.client.task, read.variable->label, read.step)) {
      read.snapshot = std::make_unique<Snapshot>(*state);
      read.file_wait.reset();
      return true;
    }
    if (!follows) continue;
    throw Error(ErrorCode::missing,
                "that flush has not changed the dataset, or this rank has moved on from it. Get "
                "the steps that `steps` yields, and set `window` to have them stay longer.");
  }
  return false;
}

}  // namespace hetstage::server
