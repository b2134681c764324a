// The paths of files: renames and removals, the watchers that keep each host's placeholders, and
// what is left when a run ends.

#include "server/flow/files/file_control.hpp"
#include "server/flow/flow_journal.hpp"

namespace hetstage::server {
namespace {

wire::FileUpdates::Entry update_for(FileStream& stream, const std::string& name) {
  if (const FileVersion* version = stream.with_placeholder(name)) {
    return {stream.plan.name, name, true, version->write, version->site};
  }
  const auto known = stream.names.find(name);
  return {stream.plan.name, name, false, known == stream.names.end() ? 0 : known->second.freed};
}

/// What is wrong, if a reader that has ended well was left with an early state of the file.
std::optional<std::string> early_state(const TaskTable& task_table, const FileStream& stream,
                                       std::size_t reader, const FileStream::Name& name) {
  const auto& [plan, sees_disk, keeps, datasets] = stream.plan.readers[reader];
  const Task& task = *task_table.find(plan.task);
  const auto& given = name.given[reader];
  if (plan.latest || sees_disk || plan.task == name.task || !task.ended() || task.state.failed) {
    return std::nullopt;
  }
  const std::string client = text("task ", in_quotes(unqualified(stream.run, plan.task)));
  const std::string writer = in_quotes(unqualified(stream.run, name.task));
  if (given.is_early) {
    return text(client, " has read an early state of ", in_quotes(name.name), ", which ", writer,
                " went on to change. Set `ready: end` for ", in_quotes(stream.plan.name),
                " in `data`, so that opens wait for the final state; or `latest: true` in the ",
                "task's `reads`, if any state will do.");
  }
  if (given.was_repeated && name.closes > 1 && given.id != name.newest) {
    return text(client, " was given the first version of ", in_quotes(name.name), " again, as ",
                writer, " seemed to be done with that name, and has missed later ones. Raise the ",
                "`queue` of ", in_quotes(stream.plan.name), " to the number of files that ", writer,
                " writes in one round, or give the name a pattern of its own.");
  }
  return std::nullopt;
}

std::string stale_input(const FileStream& stream, const std::string& name, std::size_t reader) {
  return text("task ", in_quotes(unqualified(stream.run, stream.plan.readers[reader].plan.task)),
              " was given the old ", in_quotes(name), " from the disk, as the writers seemed to ",
              "leave it alone, and it has been written since. Remove old files of ",
              in_quotes(stream.plan.name), " before a run, or give the name a pattern of its own.");
}

}  // namespace

void FileControl::handle(const FileMoved& notice) {
  for (FileStream& stream : flow_.file_streams) {
    FileVersion* version = stream.find(notice.id);
    if (!version || !version->is_published()) continue;
    // Each host reports for itself, so a later state may be known already.
    const bool is_news = notice.from.empty()
                             ? version->path != notice.to && notice.time_ns >= version->moved_ns
                             : version->path == notice.from;
    if (!is_news) continue;
    has_changes_ = true;
    version->moved_ns = notice.time_ns;
    stream.note_removal({version->path, notice.time_ns, version->writer.process});
    move(stream, *version, notice.to);
    // An ordinary file changes for as long as it is written.
    if (notice.is_removed && (version->is_closed() || version->at_path.is_placeholder())) {
      stream.remove(*version, notice.is_copied);
    }
  }
}

void FileControl::track_path(const wire::FileCall& call, const std::string& run) {
  const auto [stream, version] = find_file(flow_, run, call.found.id);
  if (!version || !version->is_published() || call.verb >= wire::FileCall::Verb::join) return;
  if (version->is_copied) {
    stream->restore(*version);
  } else if (call.verb != wire::FileCall::Verb::rename || version->path != call.renamed_from) {
    return;
  }
  FileVersion* replaced = stream->newest(stream->name_of(call.path));
  if (replaced && replaced != version && !replaced->is_gone) stream->remove(*replaced);
  move(*stream, *version, call.path);
  has_changes_ = true;
}

void FileControl::move(FileStream& stream, FileVersion& version, const std::string& path) {
  if (path == version.path) return;
  const std::string name = version.name;
  stream.move(version, path);
  note_changed(flow_.changes, stream, name);
  notify_watchers(stream, name);
  notify_watchers(stream, version.name);
}

void FileControl::handle(const From<wire::ReviewFiles>& request) {
  const std::string& run = flow_.task_table.at(request.client.task).state.run;
  wire::FileUpdates updates;
  for (FileStream& stream : flow_.file_streams) {
    if (stream.run != run) continue;
    for (const FileVersion& version : stream.versions | std::views::values) {
      if (!stream.is_unread_output(version)) continue;
      updates.entries.push_back(
          {stream.plan.name, version.name, true, version.write, version.site, version.is_copied});
    }
    for (std::size_t reader = 0; reader < stream.plan.readers.size(); ++reader) {
      for (const FileStream::Name& name : stream.names | std::views::values) {
        const auto fault = early_state(flow_.task_table, stream, reader, name);
        if (!fault) continue;
        updates.faults.push_back(*fault);
        break;
      }
    }
    for (const auto& [key, input] : stream.inputs) {
      const auto& [name, reader] = key;
      if (stream.plan.readers[reader].plan.latest) continue;
      const std::string fault = stale_input(stream, name, reader);
      if (stream.names.contains(name)) {
        updates.faults.push_back(fault);
      } else {
        updates.inputs.push_back({input.path, input.id, input.site, fault});
      }
    }
  }
  flow_.mail.answer(request.key, std::move(updates));
}

void FileControl::handle(const From<wire::WatchFiles>& request) {
  const std::string& run = flow_.task_table.at(request.client.task).state.run;
  wire::FileUpdates updates{.whole = true};
  if (request.body.count_only) {
    updates.watchers =
        std::ranges::count_if(watchers_ | std::views::values,
                              [&](const Watcher& one) { return one.run == run && one.is_ready; });
    return flow_.mail.answer(request.key, updates);
  }
  const auto [entry, is_new] = watchers_.try_emplace(request.client.task, Watcher{run});
  Watcher& watcher = entry->second;
  has_changes_ = true;
  watcher.sent.clear();
  if (!is_new) {
    watcher.key = request.key;
    watcher.is_ready = true;
    return;
  }
  for (FileStream& stream : flow_.file_streams) {
    if (stream.run != run || !stream.is_declared()) continue;
    for (const std::string& name : stream.names | std::views::keys) {
      const FileVersion* version = stream.with_placeholder(name);
      if (!version || version->is_gone) continue;
      updates.entries.push_back(update_for(stream, name));
      watcher.sent.emplace(&stream, name);
    }
  }
  flow_.mail.answer(request.key, std::move(updates));
}

void FileControl::notify_watchers(FileStream& stream, const std::string& name) {
  for (auto& [process, watcher] : watchers_) {
    if (watcher.run == stream.run && stream.is_declared()) watcher.unsent.emplace(&stream, name);
  }
}

bool FileControl::have_watchers_confirmed(FileStream& stream, const std::string& name) const {
  return std::ranges::none_of(watchers_ | std::views::values, [&](const Watcher& watcher) {
    return watcher.unsent.contains({&stream, name}) || watcher.sent.contains({&stream, name});
  });
}

void FileControl::answer_watchers() {
  for (auto& [process, watcher] : watchers_) {
    if (!watcher.key || watcher.unsent.empty()) continue;
    wire::FileUpdates updates;
    watcher.sent = std::exchange(watcher.unsent, {});
    for (const auto& [stream, name] : watcher.sent)
      updates.entries.push_back(update_for(*stream, name));
    flow_.mail.answer(*std::exchange(watcher.key, {}), std::move(updates));
  }
}

}  // namespace hetstage::server
