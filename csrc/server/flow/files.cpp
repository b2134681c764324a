#include "server/flow/files.hpp"

#include "server/flow/chronicle.hpp"
#include "server/flow/waits.hpp"

namespace hetstage::server {
namespace {

using Verb = wire::FileOrder::Verb;
using FileState = FileVersion::State;

}  // namespace

void Files::handle(const From<wire::FileOrder>& request) {
  const wire::FileOrder& body = request.body;
  const std::string& run = ledger_.roster.at(request.who.task).state.run;
  OpenOrder order{{qualified(run, body.task), body.rank}, request.who.task, body};
  ledger_.running_task(order.who).processes[body.rank].insert(order.process);
  for (FileStream& stream : ledger_.streams) {
    const bool has_part = stream.is_written_by(order.who.task) ||
                          std::ranges::any_of(stream.plan.readers, [&](const auto& reader) {
                            return reader.plan.task == order.who.task;
                          });
    const auto name = body.verb < Verb::join                 ? stream.name_of(body.path)
                      : stream.find(body.version) != nullptr ? std::optional(body.version.name)
                                                             : std::nullopt;
    if (stream.run != run || !has_part || !name) continue;
    order.stream = &stream;
    order.name = *name;
    break;
  }
  if (!order.stream && body.verb != Verb::join) {
    return ledger_.mail.answer(request.ticket, wire::FileGrant{});
  }
  if (!order.stream) throw Error(ErrorCode::missing, "it has been freed meanwhile.");
  ledger_.file_orders[request.ticket] = std::move(order);
  news_ = true;
}

void Files::handle(const From<wire::WatchFiles>& request) {
  const std::string& run = ledger_.roster.at(request.who.task).state.run;
  wire::FileNews news{.whole = true};
  if (request.body.count_only) {
    news.watchers = std::ranges::count_if(watchers_ | std::views::values, [&](const Watcher& one) {
      return one.run == run && one.is_ready;
    });
    return ledger_.mail.answer(request.ticket, news);
  }
  const auto [entry, is_new] = watchers_.try_emplace(request.who.task, Watcher{run});
  Watcher& watcher = entry->second;
  news_ = true;
  watcher.sent.clear();
  if (!is_new) {
    watcher.ticket = request.ticket;
    watcher.is_ready = true;
    return;
  }
  for (FileStream& stream : ledger_.streams) {
    for (const auto& [name, known] : stream.names) {
      if (stream.run != run || !stream.is_shown(name)) continue;
      news.entries.push_back({stream.plan.name, name, true});
      watcher.sent.emplace(&stream, name);
    }
  }
  ledger_.mail.answer(request.ticket, std::move(news));
}

void Files::handle(const Withdraw& notice) {
  news_ |= ledger_.file_orders.erase(notice.ticket) > 0;
}

void Files::task_moved(const Task& task, bool starts_over) {
  const std::string& name = task.plan().name;
  for (FileStream& stream : ledger_.streams) {
    if (stream.run != task.state.run) continue;
    news_ = tasks_moved_ = true;
    if (starts_over) {
      for (const std::string& file : stream.rewind(task)) note(ledger_.changes, stream, file);
    }
    for (auto next = stream.versions.begin(); next != stream.versions.end();) {
      FileVersion& version = next++->second;
      if (task.ended() || !task.state.in_job) {
        std::erase_if(version.opens, [&](const auto& open) { return open.who.task == name; });
      }
      const bool is_unfinished =
          version.state == FileState::writing || version.state == FileState::lost;
      if (starts_over && is_unfinished && version.writer.who.task == name) {
        free(stream, version);
      } else if (task.ended() || !task.state.in_job || !stream.needed(version)) {
        stream.touched.insert(version.id);
      }
    }
    for (std::size_t reader = 0; reader < stream.plan.readers.size(); ++reader) {
      const wire::ReaderPlan& plan = stream.plan.readers[reader].plan;
      if (plan.task != name || !task.ended() || task.state.failed || !plan.share.empty() ||
          stream.state.tallies[reader].opened_any) {
        continue;
      }
      ledger_.warn(name, text("unopened ", stream.plan.name, " in ", name),
                   text("task ", in_quotes(unqualified(stream.run, name)), " reads ",
                        in_quotes(stream.plan.name), ", and opened no such file. Check the ",
                        "names on both sides, and that it uses a shared HDF5 of 1.14 or later."));
    }
  }
}

void Files::process_left(const std::string& process) {
  if (ledger_.streams.empty()) return;
  news_ = true;
  watchers_.erase(process);
  ledger_.roster.forget_process(process);
  for (FileStream& stream : ledger_.streams) {
    for (auto& [id, version] : stream.versions) {
      const bool is_lost = version.state == FileState::writing && version.writer.process == process;
      if (is_lost) version.state = FileState::lost;
      const auto is_its = [&](const auto& open) { return open.process == process; };
      if (std::erase_if(version.opens, is_its) > 0 || is_lost) stream.touched.insert(id);
    }
  }
}

void Files::dissolve(const std::string& run) {
  std::erase_if(watchers_, [&](const auto& entry) { return entry.second.run == run; });
  for (auto next = ledger_.file_orders.begin(); next != ledger_.file_orders.end();) {
    const auto order = next++;
    if (order->second.stream->run != run) continue;
    ledger_.mail.fail(order->first, ErrorCode::workflow, "the run has ended.");
    ledger_.file_orders.erase(order);
  }
  for (OpenRead& read : ledger_.reads | std::views::values) {
    if (read.file.first && read.file.first->run == run) read.file = {};
  }
  ledger_.streams.remove_if([&](FileStream& stream) {
    if (stream.run != run) return false;
    settle(stream);
    forget(ledger_.changes, stream);
    return true;
  });
}

void Files::revisit() {
  news_ = news_ || ledger_.news || !ledger_.file_orders.empty();
  while (std::exchange(news_, false)) {
    bool changed = std::exchange(tasks_moved_, false);
    for (FileStream& stream : ledger_.streams) {
      gather_variables(stream);
      changed = settle(stream) || changed;
    }
    ledger_.news = ledger_.news || changed;
    // Opens come first: one that can go on no longer lets a writer past its queue.
    for (const bool writers : {false, true}) {
      for (auto next = ledger_.file_orders.begin(); next != ledger_.file_orders.end();) {
        const auto entry = next++;
        OpenOrder& order = entry->second;
        const Verb verb = order.request.verb;
        if (writers != (verb == Verb::create || verb == Verb::change)) continue;
        // Most wait for a name's first close, and the writers' puts are nothing to them.
        if (order.wait && !changed && !writers && !order.stream->newest(order.name) &&
            !order.stream->newest(order.request.alias)) {
          continue;
        }
        const bool waited = std::exchange(order.wait, std::nullopt).has_value();
        bool over = true;
        ledger_.mail.attempt(entry->first, [&] { over = pursue(entry->first, order); });
        news_ = news_ || over || waited != order.wait.has_value();
        if (over) ledger_.file_orders.erase(entry);
      }
    }
  }
  send_news();
}

bool Files::pursue(Ticket ticket, OpenOrder& order) {
  const Verb verb = order.request.verb;
  if (verb == Verb::create || verb == Verb::change) return begin(ticket, order);
  return verb <= Verb::join ? open(ticket, order) : end(ticket, order);
}

bool Files::open(Ticket ticket, OpenOrder& order) {
  FileStream& stream = *order.stream;
  const wire::FileOrder& request = order.request;
  const bool by_alias = !stream.names.contains(order.name) && !stream.plan.glob.starts_with('/') &&
                        stream.names.contains(request.alias);
  const std::string& name = by_alias ? request.alias : order.name;
  FileVersion* version = nullptr;
  if (request.verb == Verb::join) {
    version = stream.find(request.version);
    if (!version) throw Error(ErrorCode::missing, "it has been freed meanwhile.");
  } else if (!(version = stream.open_in(order.process, name))) {
    auto choice = choose_file(ledger_, stream, name, order.who, request.verb, request.exists);
    if ((order.wait = std::move(choice.wait))) return false;
    version = choice.version;
  } else if (request.verb == Verb::open && version->is.step + 1 < stream.names.at(name).next) {
    const std::string task = in_quotes(unqualified(stream.run, order.who.task));
    ledger_.warn(order.who.task, text("reopened ", stream.plan.name, " in ", order.who.task),
                 text("task ", task, " opens ", in_quotes(name), " while it still has it open, ",
                      "and so gets the same version again. For the next, close the file first."));
  }
  wire::FileGrant grant;
  if (version) {
    if (request.verb != Verb::look) take(stream, *version, {order.who, order.process});
    grant = {version->is, -1, version->on_disk};
    if (version->native) grant.variables = version->parts;
  }
  ledger_.mail.answer(ticket, std::move(grant));
  return true;
}

bool Files::begin(Ticket ticket, OpenOrder& order) {
  FileStream& stream = *order.stream;
  const wire::FileOrder& request = order.request;
  const bool changes = request.verb == Verb::change;
  for (const FileStream& other : ledger_.streams) {
    if (&other == &stream || other.run != stream.run || !other.names.contains(order.name)) continue;
    throw Error(ErrorCode::workflow,
                text("a file of ", in_quotes(other.plan.name), " is also called ",
                     in_quotes(order.name), ". Give both patterns the same `folder`."));
  }
  FileVersion* version = stream.pending(order.name);
  if (!version || version->state != FileState::writing ||
      version->writer.process != order.process) {
    const FileVersion* old = stream.newest(order.name);
    if (changes && version && version->state == FileState::lost) {
      if ((order.wait = await_writers(ledger_, stream, order.name, order.who))) return false;
    }
    if (changes && !request.exists &&
        (old ? old->native : stream.names.contains(order.name) && !version)) {
      throw Error(ErrorCode::invalid,
                  "it has been freed, or was put without HDF5, and so cannot be "
                  "changed. Set `keep: all`, or create it anew.");
    }
    const bool is_there = old || version || request.exists;
    if (changes ? !is_there : request.exclusive && is_there) {
      if (!changes) throw Error(ErrorCode::invalid, "it exists already (errno = 17).");
      ledger_.mail.answer(ticket, wire::FileGrant{});
      return true;
    }
    const bool on_disk = request.on_disk || (changes && (!old || old->on_disk));
    if ((order.wait = delay_writing(ledger_, stream, order.name, order.who, on_disk))) return false;
    if (version) free(stream, *version);
    const Step before = changes && !on_disk ? old->is.step : -1;
    version = &stream.begin(order.name, {order.who, order.process}, before);
    version->on_disk = on_disk;
  }
  ledger_.mail.answer(ticket, wire::FileGrant{version->is, version->before, version->on_disk});
  return true;
}

bool Files::end(Ticket ticket, OpenOrder& order) {
  FileStream& stream = *order.stream;
  const Verb verb = order.request.verb;
  if (FileVersion* version = stream.find(order.request.version)) {
    const bool is_writing = version->state == FileState::writing;
    if (verb == Verb::publish && version->state == FileState::closing) return false;
    stream.touched.insert(version->id);
    if (verb == Verb::close) {
      std::erase_if(version->opens, [&](auto& open) { return open.process == order.process; });
    } else if (is_writing && verb == Verb::publish) {
      version->parts = order.request.parts;
      std::ranges::sort(version->parts);
      version->state = FileState::closing;
      stream.closing.insert(version->id);
      announce(stream, order.name);
      news_ = true;
      return false;
    } else if (is_writing && verb == Verb::lose) {
      version->state = FileState::lost;
    } else if (is_writing) {
      free(stream, *version);
    }
  }
  ledger_.mail.answer(ticket, wire::FileGrant{});
  return true;
}

void Files::take(FileStream& stream, FileVersion& version, const FileVersion::Open& by) {
  const bool is_again = by.process != by_get && std::ranges::any_of(version.opens, [&](auto& open) {
                          return open.process == by.process;
                        });
  if (!is_again) version.opens.push_back(by);
  stream.touched.insert(version.id);
  news_ = true;
  const auto reader = stream.reader(by.who);
  if (!reader) return;
  stream.open(*reader, by.who.rank, version);
  if (!stream.piles_up(*reader)) return;
  ledger_.warn(
      by.who.task, text("pile-up of ", stream.plan.name, " in ", by.who.task),
      text("files of ", in_quotes(stream.plan.name), " pile up, because not every rank of ",
           in_quotes(by.who.task), " opens each. Say which it wants with `every` or ",
           "`ranks` in its `reads`, or set `window` to give up those that it passes; if its ",
           "ranks drift apart, add a barrier."));
}

bool Files::settle(FileStream& stream) {
  for (const FileId id : std::set(stream.closing)) {
    FileVersion& version = stream.versions.at(id);
    if (!is_announced(stream, version.is.name)) continue;
    for (const auto& [name, step] : version.parts) {
      Variable* part = step == version.is.step ? variable(stream, name) : nullptr;
      const StepState* state = part ? part->find(step) : nullptr;
      if (state) stream.state.bytes += state->covered * state->type.size_bytes;
    }
    stream.finish(version);
    news_ = true;
  }
  const bool changed = !stream.touched.empty();
  while (!stream.touched.empty()) {
    for (const FileId id : std::exchange(stream.touched, {})) {
      const auto found = stream.versions.find(id);
      if (found != stream.versions.end() && !stream.needed(found->second))
        free(stream, found->second);
      note(ledger_.changes, stream, id);
    }
  }
  return changed;
}

void Files::free(FileStream& stream, FileVersion& version) {
  const wire::StepName is = version.is;
  std::vector<wire::StepName> parts = std::move(version.parts);
  if (!version.is_closed()) {
    parts = {is};
    const auto& all = ledger_.catalog.variables;
    for (auto next = all.lower_bound({is.name + "/", {}});
         next != all.end() && next->first.first.starts_with(is.name + "/"); ++next) {
      parts.push_back({next->first.first, is.step});
    }
  }
  // Only a version that was changed from another, or from which another was, shares any.
  const auto& siblings = stream.names.at(is.name).versions;
  const auto self = siblings.find(version.id);
  std::vector<FileId> neighbours;
  if (self != siblings.begin()) neighbours.push_back(*std::prev(self));
  if (std::next(self) != siblings.end()) neighbours.push_back(*std::next(self));
  std::set<wire::StepName> shared;
  for (const FileId id : neighbours) {
    shared.insert(stream.versions.at(id).parts.begin(), stream.versions.at(id).parts.end());
  }
  for (const wire::StepName& part : parts) {
    Variable* owner = variable(stream, part.name);
    if (!owner || shared.contains(part) || (owner->plan && !owner->plan->readers.empty())) continue;
    owner->erase(part.step);
    owner->of_freed_file = true;
  }
  stream.erase(version.id);
  note(ledger_.changes, stream, is.name);
  if (!stream.is_shown(is.name)) announce(stream, is.name);
  ledger_.news = true;
}

void Files::make_room() {
  for (FileStream& stream : ledger_.streams) news_ = stream.let_go() || news_;
  if (news_) revisit();
}

void Files::announce(FileStream& stream, const std::string& name) {
  for (auto& [process, watcher] : watchers_) {
    if (watcher.run == stream.run) watcher.unsent.emplace(&stream, name);
  }
}

bool Files::is_announced(FileStream& stream, const std::string& name) const {
  return std::ranges::none_of(watchers_ | std::views::values, [&](const Watcher& watcher) {
    return watcher.unsent.contains({&stream, name}) || watcher.sent.contains({&stream, name});
  });
}

void Files::send_news() {
  for (auto& [process, watcher] : watchers_) {
    if (!watcher.ticket || watcher.unsent.empty()) continue;
    wire::FileNews news;
    watcher.sent = std::exchange(watcher.unsent, {});
    for (const auto& [stream, name] : watcher.sent) {
      news.entries.push_back({stream->plan.name, name, stream->is_shown(name)});
    }
    ledger_.mail.answer(*std::exchange(watcher.ticket, {}), std::move(news));
  }
}

Variable* Files::variable(const FileStream& stream, const std::string& name) {
  const auto found = ledger_.catalog.variables.find({name, stream.run});
  return found == ledger_.catalog.variables.end() ? nullptr : &found->second;
}

void Files::report(const std::string& run, wire::Status& status) {
  for (FileStream& stream : ledger_.streams) {
    if (stream.run != run) continue;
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
      const auto& tally = stream.state.tallies[reader];
      all.readers.push_back({unqualified(run, stream.plan.readers[reader].plan.task),
                             tally.opened_any ? std::optional(tally.reached) : std::nullopt,
                             tally.skipped});
    }
  }
}

}  // namespace hetstage::server
