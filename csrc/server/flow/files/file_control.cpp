#include "server/flow/files/file_control.hpp"

#include "server/flow/flow_journal.hpp"
#include "server/flow/waits/waits.hpp"

namespace hetstage::server {
namespace {

using Verb = wire::FileOrder::Verb;
using FileState = FileVersion::State;

}  // namespace

void Files::handle(const From<wire::FileOrder>& request) {
  const wire::FileOrder& body = request.body;
  const std::string& run = ledger_.roster.at(request.who.task).state.run;
  OpenOrder order{request.who, request.who.task, body};
  if (!body.task.empty()) {
    order.who = {qualified(run, body.task), body.rank};
    ledger_.running_task(request.ticket, order.who).processes[body.rank].insert(order.process);
  }
  if (!address(order, run) && body.verb != Verb::join) {
    return ledger_.mail.answer(request.ticket, wire::FileGrant{});
  }
  if (!order.stream) throw Error(ErrorCode::missing, "it has been freed meanwhile.");
  ledger_.file_orders[request.ticket] = std::move(order);
  news_ = true;
}

bool Files::address(OpenOrder& order, const std::string& run) {
  const wire::FileOrder& request = order.request;
  if (request.verb >= Verb::join) {
    const auto [stream, version] = find_file(ledger_, run, request.write);
    if (version) order.name = version->name;
    return (order.stream = stream);
  }
  if (request.task.empty()) order.stream = &ledger_.undeclared_files(run);
  for (FileStream& stream : ledger_.streams) {
    const bool has_part = stream.is_written_by(order.who.task) ||
                          std::ranges::any_of(stream.plan.readers, [&](const auto& reader) {
                            return reader.plan.task == order.who.task;
                          });
    if (!order.stream && stream.run == run && has_part && stream.matches(request.path)) {
      order.stream = &stream;
    }
  }
  // A file may be moved to a name that no pattern matches.
  if (!order.stream) order.stream = find_file(ledger_, run, request.found.id).stream;
  if (order.stream) order.name = order.stream->name_of(request.path);
  return order.stream;
}

void Files::handle(const Withdraw& notice) {
  news_ |= ledger_.file_orders.erase(notice.ticket) > 0;
}

void Files::task_moved(const Task& task, bool starts_over) {
  const std::string& name = task.plan().name;
  for (FileStream& stream : ledger_.streams) {
    if (stream.run != task.state.run || !stream.is_declared()) continue;
    news_ = tasks_moved_ = true;
    if (starts_over) {
      for (const std::string& file : stream.rewind(task)) note(ledger_.changes, stream, file);
    }
    for (auto next = stream.versions.begin(); next != stream.versions.end();) {
      FileVersion& version = next++->second;
      if (task.ended() || !task.state.in_job) {
        std::erase_if(version.opens, [&](const auto& open) { return open.who.task == name; });
      }
      const bool is_its_own = starts_over && version.writer.who.task == name;
      if (is_its_own && version.is_writing()) lose(stream, version);
      if (is_its_own && version.is_lost()) {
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
                        "names on both sides, and that it uses a shared HDF5 of 1.14 or later. ",
                        "Ordinary files do not count: those in netCDF's classic formats, or those "
                        "that were written under a name outside the pattern."));
    }
  }
}

void Files::process_left(const std::string& process) {
  if (ledger_.streams.empty()) return;
  news_ = true;
  watchers_.erase(process);
  ledger_.roster.forget_process(process);
  for (FileStream& stream : ledger_.streams) {
    for (auto next = stream.versions.begin(); next != stream.versions.end();) {
      auto& [id, version] = *next++;
      const auto is_its = [&](const auto& open) { return open.process == process; };
      if (std::erase_if(version.opens, is_its) > 0) stream.touched.insert(id);
      if (version.is_writing() && version.writer.process == process) lose(stream, version);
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
    stream.is_over = true;
    for (const FileId id : stream.versions | std::views::keys) stream.touched.insert(id);
    settle(stream);
    std::erase_if(flushed_, [&](const auto& entry) { return entry.first == &stream; });
    forget(ledger_.changes, stream);
    return true;
  });
  users_.erase(run);
}

void Files::revisit() {
  news_ = news_ || ledger_.news || !ledger_.file_orders.empty();
  while (std::exchange(news_, false)) {
    bool changed = std::exchange(tasks_moved_, false);
    // All are counted before any is freed, as they may share parts.
    for (FileStream& stream : ledger_.streams) {
      for (const FileId id : stream.touched) {
        const auto found = stream.versions.find(id);
        if (found != stream.versions.end()) count_parts(stream, found->second, found->second.parts);
      }
    }
    for (FileStream& stream : ledger_.streams) {
      gather_variables(stream);
      changed = settle(stream) || changed;
    }
    if (changed) trim_flushes();
    ledger_.news = ledger_.news || changed;
    // Opens come first: one that can go on no longer lets a writer past its queue.
    for (const bool writers : {false, true}) {
      for (auto next = ledger_.file_orders.begin(); next != ledger_.file_orders.end();) {
        const auto entry = next++;
        OpenOrder& order = entry->second;
        const Verb verb = order.request.verb;
        const bool writes = verb == Verb::create || verb == Verb::change || verb == Verb::flush;
        if (writers != writes) continue;
        // Most wait for a name's first close, and the writers' puts are nothing to them.
        const bool is_known =
            order.stream->newest(order.name) || order.stream->newest(order.request.alias);
        if (order.wait && !changed && !writers && !is_known) {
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
  free_lingering_steps();
  send_news();
}

bool Files::pursue(Ticket ticket, OpenOrder& order) {
  const Verb verb = order.request.verb;
  if (ledger_.stale_sessions.contains(ticket.session)) {
    throw Error(ErrorCode::workflow, text("the job of ", describe(order.who), " has ended."));
  }
  if (verb == Verb::create || verb == Verb::change) return begin(ticket, order);
  if (verb == Verb::adopt) return adopt(ticket, order);
  if (verb == Verb::flush) return flush(ticket, order);
  return verb <= Verb::join ? open(ticket, order) : end(ticket, order);
}

bool Files::open(Ticket ticket, OpenOrder& order) {
  FileStream& stream = *order.stream;
  const wire::FileOrder& request = order.request;
  const bool by_alias = stream.is_declared() && !stream.plan.glob.starts_with('/') &&
                        request.alias.find('/') == std::string::npos &&
                        !stream.names.contains(order.name) && stream.names.contains(request.alias);
  const std::string& name = by_alias ? request.alias : order.name;
  FileChoice choice{&stream};
  if (request.verb == Verb::join) {
    choice.version = stream.find(request.write);
    if (!choice.version) throw Error(ErrorCode::missing, "it has been freed meanwhile.");
  } else if (!stream.is_declared() || !(choice.version = stream.open_in(order.process, name))) {
    choice = choose_file(ledger_, order, name);
  } else if (request.verb == Verb::open && choice.version->id < stream.names.at(name).newest) {
    const std::string task = in_quotes(unqualified(stream.run, order.who.task));
    ledger_.warn(order.who.task, text("reopened ", stream.plan.name, " in ", order.who.task),
                 text("task ", task, " opens ", in_quotes(name), " while it still has it open, ",
                      "and so gets the same version again. For the next, close the file first."));
  }
  if (choice.wait && request.patient) return order.wait = std::move(choice.wait), false;

  wire::FileGrant grant;
  if (FileVersion* version = choice.version) {
    if (request.verb != Verb::look) take(*choice.stream, *version, {order.who, order.process});
    if (request.verb != Verb::look && choice.is_guess) {
      stream.names.at(name).given[*stream.reader(order.who)].was_repeated = true;
    }
    grant = {version->write, version->is, {.step = -1}, version->on_disk, version->is_writing()};
    grant.log = version->log;
    if (version->native) grant.variables = version->parts;
  } else if (!stream.is_declared() && !stream.pending(name)) {
    grant.is_unlisted = !stream.keys.contains(request.alias) && has_steps(request.alias);
    if (request.found.is_nothing()) grant.variables = variables_as_file(order);
  }
  if (choice.wait && grant.variables.empty()) {
    grant.awaited = choice.wait->text;
    grant.is_open = stream.pending(name) || !request.found.is_nothing();
  }
  ledger_.mail.answer(ticket, std::move(grant));
  return true;
}

bool Files::begin(Ticket ticket, OpenOrder& order) {
  FileStream& stream = *order.stream;
  const wire::FileOrder& request = order.request;
  const bool changes = request.verb == Verb::change;
  const auto grant = [&](const FileVersion& version) {
    const FileVersion* old = find_file(ledger_, stream.run, version.replaces).version;
    wire::FileGrant granted{version.write, version.is, {.step = -1}, version.on_disk};
    if (old && version.before >= 0) {
      granted.before = {old->is.name, version.before};
      granted.log = old->log;
    }
    return ledger_.mail.answer(ticket, std::move(granted)), true;
  };
  if (const FileVersion* begun = stream.find(request.write)) return grant(*begun);
  if (request.write == 0) throw Error(ErrorCode::invalid, "a write needs an id.");
  for (const FileStream& other : ledger_.streams) {
    if (&other == &stream || other.run != stream.run || !other.is_declared() ||
        !stream.is_declared() || !other.names.contains(order.name)) {
      continue;
    }
    throw Error(ErrorCode::workflow,
                text("a file of ", in_quotes(other.plan.name), " is also called ",
                     in_quotes(order.name), ". Give both patterns the same `folder`."));
  }
  if (changes && !request.found.is_nothing() && is_spoilt(order, order.name)) {
    if ((order.wait = await_writers(ledger_, stream, order.name, order.who))) return false;
  }
  FileVersion* pending = stream.pending(order.name);
  const bool is_busy = pending && !pending->is_lost();
  const auto [old_stream, old] = file_at_path(ledger_, order, order.name);
  const bool is_there = old || !request.found.is_nothing();
  if (request.exclusive && is_there) {
    throw Error(ErrorCode::invalid, "it exists already (errno = 17).");
  }
  if (changes && !is_busy) check_changeable(order, old);
  if (changes && !is_busy && !is_there) return ledger_.mail.answer(ticket, wire::FileGrant{}), true;
  const bool on_disk = request.on_disk || (changes && (!old || old->on_disk));
  if ((order.wait = delay_writing(ledger_, order, on_disk))) return false;

  if (pending) free(stream, *pending);
  const FileVersion* before = changes && !on_disk ? old : nullptr;
  FileVersion given{.is = choose_key(order, before),
                    .writer = {stream.is_declared() ? order.who : Who{}, order.process},
                    .before = before ? before->is.step : -1,
                    .on_disk = on_disk,
                    .write = request.write,
                    .name = order.name,
                    .path = request.path,
                    .mark = request.found,
                    .site = request.site,
                    .program = request.program,
                    .replaces = old ? old->write : 0};
  if (before) given.parts = before->parts;
  given.continues = changes && old;
  return grant(stream.begin(std::move(given)));
}

wire::StepName Files::choose_key(const OpenOrder& order, const FileVersion* before) {
  FileStream& stream = *order.stream;
  const wire::FileOrder& request = order.request;
  wire::StepName is{order.name, before ? before->is.step + 1 : 0};
  const auto follow = [&](Step step) { is.step = std::max(is.step, step + 1); };
  if (stream.is_declared()) {
    if (stream.names.contains(is.name)) follow(stream.names.at(is.name).next - 1);
  } else {
    // Files of one name in two folders may be written at once, and must not share variables.
    const auto taken = stream.keys.find(request.alias);
    if (taken == stream.keys.end() || taken->second.path == request.path) is.name = request.alias;
    const Variable* metadata = variable(stream, is.name);
    if (metadata && !metadata->steps.empty()) follow(metadata->steps.rbegin()->first);
  }
  if (const auto key = stream.keys.find(is.name); key != stream.keys.end()) {
    for (const FileId id : key->second.versions) follow(stream.versions.at(id).next_step() - 1);
  }
  return is;
}

bool Files::adopt(Ticket ticket, OpenOrder& order) {
  FileStream& stream = *order.stream;
  const wire::FileOrder& request = order.request;
  // A placeholder of version 1 has no id, and may name the steps of another file.
  const bool is_unlisted = !request.parts.empty() &&
                           !users_[stream.run].contains(request.parts[0]) &&
                           !find_file(ledger_, stream.run, request.found.id).version;
  if (!stream.is_declared() && is_unlisted && request.found.id != 0) {
    check_step(request.parts.front().step);
    FileVersion& version = stream.begin({.is = request.parts.front(),
                                         .parts = request.parts,
                                         .write = request.found.id,
                                         .name = order.name,
                                         .path = request.path,
                                         .site = request.site});
    stream.publish(version, request.found);
    version.is_flushed = false;
    conclude(stream, version);
  }
  ledger_.mail.answer(ticket, wire::FileGrant{});
  return true;
}

bool Files::end(Ticket ticket, OpenOrder& order) {
  FileStream& stream = *order.stream;
  const wire::FileOrder& request = order.request;
  const Verb verb = request.verb;
  if (FileVersion* version = stream.find(request.write)) {
    if (verb == Verb::publish && version->state == FileState::closing) return false;
    stream.touched.insert(version->id);
    if (verb == Verb::close) {
      std::erase_if(version->opens, [&](auto& open) { return open.process == order.process; });
    } else if (version->is_writing() && verb == Verb::arrange) {
      apply(stream, *version, request.changes);
    } else if (version->is_writing() && verb == Verb::publish) {
      wire::FileChanges changes = request.changes;
      changes.retired.push_back(version->log.variable.name);
      apply(stream, *version, changes);
      version->log = {};
      version->parts = request.parts;
      publish(stream, *version, request.found);
      version->is_flushed = false;
      conclude(stream, *version);
      return false;
    } else if (version->is_writing()) {
      verb == Verb::lose ? lose(stream, *version) : free(stream, *version);
    }
  }
  ledger_.mail.answer(ticket, wire::FileGrant{});
  return true;
}

void Files::publish(FileStream& stream, FileVersion& version, const wire::FileMark& mark) {
  const auto [old_stream, old] = find_file(ledger_, stream.run, version.replaces);
  // One that has been moved away meanwhile lives on, as does the original of a copy.
  if (old && !version.is_flushed && old->path == version.path) old_stream->remove(*old);
  if (!version.is_flushed) announce(stream, version.name);
  stream.publish(version, mark);
}

void Files::conclude(FileStream& stream, FileVersion& version) {
  std::ranges::sort(version.parts);
  version.state = FileState::closing;
  stream.closing.insert(version.id);
  stream.touched.insert(version.id);
  announce(stream, version.name);
  news_ = true;
}

void Files::lose(FileStream& stream, FileVersion& version) {
  std::ranges::copy(steps_put(stream, version), std::back_inserter(version.parts));
  if (version.is_flushed) return conclude(stream, version);
  // Under `exec` the path then shows what a disk would have: the file as it was, or as it is.
  if (!stream.is_declared() && (version.before >= 0 || version.on_disk)) {
    return free(stream, version);
  }
  count_parts(stream, version, std::exchange(version.parts, {}));
  version.state = FileState::lost;
  stream.touched.insert(version.id);
}

std::vector<wire::StepName> Files::steps_put(const FileStream& stream,
                                             const FileVersion& version) const {
  std::vector<wire::StepName> parts{version.is};
  const std::string prefix = version.is.name + "/";
  const auto& all = ledger_.catalog.variables;
  for (auto next = all.lower_bound({prefix, {}});
       next != all.end() && next->first.first.starts_with(prefix); ++next) {
    if (next->second.run == stream.run && next->second.steps.contains(version.is.step)) {
      parts.push_back({next->first.first, version.is.step});
    }
  }
  return parts;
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
    if (!is_announced(stream, version.name)) continue;
    for (const auto& [name, step] : version.parts) {
      Variable* part = step == version.is.step ? variable(stream, name) : nullptr;
      const StepState* state = part ? part->find(step) : nullptr;
      if (state) stream.state.bytes += state->covered * state->type.size_bytes;
    }
    stream.finish(version);
    // Under `exec`, those that wait for it are to look at the path again.
    std::erase_if(ledger_.file_orders, [&](const auto& entry) {
      const auto& [ticket, order] = entry;
      const bool is_due = !stream.is_declared() && order.stream == &stream &&
                          order.name == version.name && order.request.verb == Verb::look &&
                          order.wait;
      if (is_due) ledger_.mail.answer(ticket, wire::FileGrant{});
      return is_due;
    });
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

void Files::count_parts(const FileStream& stream, FileVersion& version,
                        std::vector<wire::StepName> parts) {
  if (parts == version.counted) return;
  auto& users = users_[stream.run];
  for (const wire::StepName& part : parts) ++users[part];
  for (const wire::StepName& part : std::exchange(version.counted, std::move(parts))) {
    if (--users.at(part) > 0) continue;
    users.erase(part);
    Variable* owner = variable(stream, part.name);
    if (!owner || (owner->plan && !owner->plan->readers.empty())) continue;
    owner->erase(part.step);
    owner->of_freed_file = true;
    ledger_.news = true;
  }
}

void Files::free(FileStream& stream, FileVersion& version) {
  const std::string name = version.name;
  // A writer's last put can arrive after the news of its death.
  if (!version.is_closed() || version.is_flushed) {
    count_parts(stream, version, steps_put(stream, version));
  }
  count_parts(stream, version, {});
  stream.erase(version.id);
  note(ledger_.changes, stream, name);
  if (!stream.shown(name)) announce(stream, name);
  ledger_.news = true;
}

void Files::make_room() {
  for (FileStream& stream : ledger_.streams) news_ = stream.let_go() || news_;
  if (news_) revisit();
}

Variable* Files::variable(const FileStream& stream, const std::string& name) {
  const auto found = ledger_.catalog.variables.find({name, stream.run});
  return found == ledger_.catalog.variables.end() ? nullptr : &found->second;
}

void Files::report(const std::string& run, wire::Status& status) {
  for (FileStream& stream : ledger_.streams) {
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
      const auto& tally = stream.state.tallies[reader];
      all.readers.push_back({unqualified(run, stream.plan.readers[reader].plan.task),
                             tally.opened_any ? std::optional(tally.reached) : std::nullopt,
                             tally.skipped});
    }
  }
}

}  // namespace hetstage::server
