// The variables `FILE/PATH` that tasks put and get themselves.

#include "server/flow/files/file_control.hpp"
#include "server/flow/waits/waits.hpp"
#include "wire/placeholder.hpp"

namespace hetstage::server {

FileStream* FileControl::stream_of(const OpenRead& read, std::string& name) {
  const Variable& variable = *read.variable;
  if (read.client.outside || variable.plan || variable.writers.knows(read.client.task))
    return nullptr;
  for (FileStream& stream : flow_.file_streams) {
    const auto file = stream.run == variable.run ? stream.file_of(variable.label) : std::nullopt;
    if (!file) continue;
    name = *file;
    return &stream;
  }
  return nullptr;
}

bool FileControl::admit_read(OpenRead& read) {
  std::string name;
  FileStream* stream = read.file.first ? nullptr : stream_of(read, name);
  if (!stream) return true;
  const bool waited = std::exchange(read.file_wait, std::nullopt).has_value();
  has_changes_ = has_changes_ || !waited;
  if ((read.file_wait = await_readiness(flow_, *stream, name, read.client))) {
    read.waiting = true;
    return false;
  }
  const wire::StepName part{read.variable->label, read.step};
  if (FileVersion* version = stream->with_part(part, name, read.client)) {
    add_open(*stream, *version, {read.client, by_get});
    read.file = {stream, version->id};
    return true;
  }
  const bool is_past = stream->names.contains(name) && read.step < stream->names.at(name).next;
  if (!is_past) read.file_wait = await_writers(flow_, *stream, name, read.client);
  read.waiting = true;
  if (read.file_wait) return false;
  if (!is_past) {
    throw Error(ErrorCode::missing,
                text("no task is left that could write ", in_quotes(name),
                     stream->names.contains(name) ? " again" : "",
                     ". Check the name. The step is the file's version, from 0."));
  }
  const FileVersion* version = stream->find({name, read.step});
  if (version && !std::ranges::binary_search(version->parts, part)) {
    throw Error(ErrorCode::missing,
                "that version of the file has not written such a dataset into "
                "staging. See `variables()`.");
  }
  throw Error(ErrorCode::missing,
              text("the file has been freed, or this rank has moved on or skips it. Add ",
                   in_quotes(stream->plan.name),
                   " to this task's `reads`, or set `window` or `keep: all`."));
}

bool FileControl::offer(OpenRead& read, const wire::NextStep& next,
                        std::optional<wire::StepOffer>& offer) {
  std::string name;
  read.variable = read.streams().front();
  FileStream* stream = stream_of(read, name);
  if (!stream) return false;
  const bool waited = std::exchange(read.file_wait, std::nullopt).has_value();
  has_changes_ = has_changes_ || !waited;
  if ((read.file_wait = await_readiness(flow_, *stream, name, read.client))) return true;
  if (FileVersion* version = stream->with_steps(next, name, read.client)) {
    if (const auto reader = stream->reader(read.client))
      stream->open(*reader, read.client.rank, *version);
    offer = {version->metadata.step};
  } else if (!(read.file_wait = await_writers(flow_, *stream, name, read.client))) {
    offer.emplace();
  }
  has_changes_ = has_changes_ || offer;
  return true;
}

void FileControl::end_read(const OpenRead& read) {
  const auto [stream, id] = read.file;
  if (!stream || !stream->versions.contains(id)) return;
  auto& opens = stream->versions.at(id).opens;
  const auto open = std::ranges::find_if(opens, [&](const auto& one) {
    return one.process == by_get && one.client.task == read.client.task &&
           one.client.rank == read.client.rank;
  });
  if (open != opens.end()) opens.erase(open);
  stream->dirty.insert(id);
  has_changes_ = true;
}

bool FileControl::has_steps(const std::string& label) const {
  const auto& all = flow_.catalog.variables;
  for (auto next = all.lower_bound({label, {}}); next != all.end() && next->first.first == label;
       ++next) {
    if (!next->second.steps.empty()) return true;
  }
  return false;
}

std::vector<wire::StepName> FileControl::variables_as_file(const OpenFileCall& call) const {
  const std::string& name = call.request.alias;
  if (call.stream->keys.contains(name) || has_steps(name)) return {};
  const Task& asker = flow_.task_table.at(call.process);
  const auto& all = flow_.catalog.variables;
  std::vector<wire::StepName> found;
  for (auto next = all.lower_bound({name + "/", {}});
       next != all.end() && next->first.first.starts_with(name + "/"); ++next) {
    const Variable& one = next->second;
    if (one.steps.empty() || flow_.catalog.name_for(asker, one) != one.label) continue;
    const auto steps = one.steps | std::views::reverse;
    const auto newest =
        std::ranges::find_if(steps, [](auto& step) { return step.second.complete; });
    if (newest == steps.end()) return {};
    found.push_back({one.label, newest->first});
  }
  return found;
}

// A step becomes a version when it is complete in all variables of the file, and no further
// variable is expected.
void FileControl::version_variables(FileStream& stream) {
  std::map<std::string, std::set<Variable*>> files;
  std::map<std::string, std::string> writers;
  for (const std::string& task : stream.plan.writers) {
    for (Variable* variable : flow_.task_table.at(task).roles) {
      if (!variable->writers.knows(task)) continue;
      if (const auto name = stream.file_of(variable->label)) {
        files[*name].insert(variable);
        writers[*name] = task;
      }
    }
  }
  for (const auto& [name, variables] : files) {
    if (stream.pending(name)) continue;
    const Task& writer = flow_.task_table.at(writers[name]);
    auto& steps = (*variables.begin())->steps;
    const Step first = stream.names.contains(name) ? stream.names.at(name).next : 0;
    for (auto next = steps.lower_bound(first); next != steps.end(); ++next) {
      const Step step = next->first;
      const auto is_complete = [&](Variable* one) {
        return one->find(step) && one->find(step)->complete;
      };
      const auto is_done = [&](Variable* one) { return one->plan || one->closed(step); };
      if (!std::ranges::all_of(variables, is_complete)) continue;
      if (!std::ranges::all_of(variables, is_done) && !is_blocked(flow_, writer.plan().name)) break;
      const wire::WriteId write = wire::id_from(stream.run, name, step);
      FileVersion& version = stream.begin({.metadata = {name, step},
                                           .writer = {{writer.plan().name}},
                                           .is_from_variables = true,
                                           .write = write,
                                           .name = name,
                                           .path = stream.path_of(name),
                                           .at_path = {wire::PathState::Kind::placeholder, write}});
      version.reserved = false;
      for (const Variable* variable : variables) version.parts.push_back({variable->label, step});
      begin_closing(stream, version);
      set_referenced_steps(stream, version, version.parts);
      break;
    }
  }
}

}  // namespace hetstage::server
