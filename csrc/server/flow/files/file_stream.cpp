#include "server/flow/files/file_stream.hpp"

#include <fnmatch.h>

#include <ranges>
#include <utility>

#include "wire/placeholder.hpp"

namespace hetstage::server {
namespace {

using FileUse = FileVersion::Use;

constexpr std::size_t max_removals = 4096;

/// Whether a job that is being restarted has written the name, and only once.
bool is_left_by_failed_job(const FileStream::Name& name, const TaskTable& task_table) {
  return name.is_of_failed_job && name.closes == 1 &&
         name.iteration == task_table.find(name.task)->state.iteration;
}

}  // namespace

bool FileVersion::ReaderUse::is_untouched() const {
  return !skipped && std::ranges::count(ranks, FileUse::fresh) == std::ssize(ranks);
}

bool FileVersion::is_open_in(const ClientId& client) const {
  return std::ranges::any_of(opens, [&](const Open& open) {
    return open.client.task == client.task && open.client.rank == client.rank;
  });
}

FileStream::FileStream(std::string run, wire::FilePlan given, const TaskTable& task_table,
                       bool is_persistent)
    : run(std::move(run)),
      plan(std::move(given)),
      task_table_(task_table),
      is_persistent_(is_persistent),
      cursors_(plan.readers.size()) {
  state.reader_totals.resize(plan.readers.size());
}

bool FileStream::matches(const std::string& path) const {
  const std::size_t start = plan.glob.starts_with('/') ? 0 : path.rfind('/') + 1;
  return is_declared() && ::fnmatch(plan.glob.c_str(), path.c_str() + start, 0) == 0;
}

std::string FileStream::name_of(const std::string& path) const {
  return path.starts_with(plan.root) ? path.substr(plan.root.size()) : path;
}

std::optional<std::string> FileStream::file_of(const std::string& variable) const {
  if (!is_declared()) return std::nullopt;
  std::optional<std::string> first;
  for (auto end = variable.find('/', 1); end != std::string::npos;
       end = variable.find('/', end + 1)) {
    const std::string name = variable.substr(0, end);
    if (names.contains(name)) return name;
    if (!first && matches(path_of(name))) first = name;
  }
  return first;
}

bool FileStream::is_written_by(const std::string& task) const {
  return std::ranges::count(plan.writers, task) > 0;
}

std::optional<std::size_t> FileStream::reader(const ClientId& client) const {
  for (std::size_t reader = 0; reader < plan.readers.size(); ++reader) {
    const wire::ReaderPlan& one = plan.readers[reader].plan;
    if (one.task == client.task && std::ranges::binary_search(one.ranks, client.rank))
      return reader;
  }
  return std::nullopt;
}

FileVersion* FileStream::find(const wire::StepName& version) {
  const auto name = names.find(version.name);
  if (name == names.end()) return nullptr;
  for (const FileId id : name->second.versions | std::views::reverse) {
    if (versions.at(id).metadata == version) return &versions.at(id);
  }
  return nullptr;
}

FileVersion* FileStream::find(wire::WriteId id) {
  const auto found = ids_.find(id);
  return found == ids_.end() ? nullptr : &versions.at(found->second);
}

FileVersion* FileStream::pending(const std::string& name) {
  return first_of(name, [](const FileVersion& version) { return !version.is_closed(); });
}

FileVersion* FileStream::newest(const std::string& name) {
  const auto known = names.find(name);
  const auto found = known == names.end() ? versions.end() : versions.find(known->second.newest);
  return found == versions.end() ? nullptr : &found->second;
}

FileVersion* FileStream::open_in(const std::string& process, const std::string& name) {
  return first_of(name, [&](const FileVersion& version) {
    return std::ranges::count(version.opens, process, &FileVersion::Open::process) > 0;
  });
}

FileVersion* FileStream::with_part(const wire::StepName& part, const std::string& name,
                                   const ClientId& client) {
  return first_of(name, [&](const FileVersion& version) {
    return may_get(version, client) && std::ranges::binary_search(version.parts, part);
  });
}

FileVersion* FileStream::with_steps(const wire::NextStep& next, const std::string& name,
                                    const ClientId& client) {
  const std::size_t which = reader(client).value_or(plan.readers.size());
  const bool is_declared = which < plan.readers.size();
  const bool latest = next.latest || (is_declared && plan.readers[which].plan.latest);
  FileVersion* chosen = nullptr;
  first_of(name, [&](FileVersion& version) {
    const auto has = [&](const std::string& variable) {
      return std::ranges::binary_search(version.parts,
                                        wire::StepName{variable, version.metadata.step});
    };
    if (version.metadata.step <= next.after || !may_get(version, client) ||
        !std::ranges::all_of(next.names, has)) {
      return false;
    }
    chosen = &version;
    return !latest || (is_declared && !version.reader_uses[which].is_untouched());
  });
  return chosen;
}

FileVersion& FileStream::newest_change_of(FileVersion& version) {
  for (auto later = versions.rbegin(); version.is_gone && later->first > version.id; ++later) {
    FileVersion& change = later->second;
    const bool is_readable = change.is_published() && (change.is_live || !change.is_writing());
    if (change.lineage() == version.lineage() && is_readable) return change;
  }
  return version;
}

bool FileStream::is_lineage_open(const FileVersion& version) {
  return first_of(version.name, [&](const FileVersion& other) {
    return other.lineage() == version.lineage() && !other.opens.empty();
  });
}

FileVersion* FileStream::with_placeholder(const std::string& name) {
  FileVersion* last = nullptr;
  first_of(name, [&](FileVersion& version) {
    if (!version.on_disk && version.is_published() && !version.is_copied) last = &version;
    return false;
  });
  return last;
}

bool FileStream::is_of_series(const std::string& name) const {
  const auto known = names.find(name);
  if (known == names.end() || known->second.closes != 1) return false;
  const auto writer_rank = writer_ranks.find(known->second.writer_rank);
  return writer_rank != writer_ranks.end() && writer_rank->second.has_several;
}

FileStream::Name& FileStream::entry_for(const std::string& name) {
  Name& known = names[name];
  known.name = name;
  known.opened.resize(plan.readers.size());
  known.given.resize(plan.readers.size());
  return known;
}

void FileStream::index(const FileVersion& version) {
  entry_for(version.name).versions.insert(version.id);
  Key& key = keys[version.metadata.name];
  key.path = version.first_path;
  key.versions.insert(version.id);
  ids_[version.write] = version.id;
  if (version.is_published()) ids_[version.at_path.id] = version.id;
  ids_.erase(0);
  has_repeats_ = has_repeats_ || version.repeats;
  dirty.insert(version.id);
}

FileVersion& FileStream::begin(FileVersion given) {
  const std::string key = writer_rank_of(given.writer.client);
  WriterRank& writer_rank = writer_ranks[key];
  writer_rank.key = key;
  const bool changes = given.before >= 0;
  // A writer that begins a new file is taken to be done with its last. One that it has written more
  // than once stays, as it may be the checkpoint for a restart.
  const auto last = versions.find(writer_rank.last);
  if (last != versions.end() && !changes && last->second.before < 0 && has_wildcard() &&
      !(task_table_.find(given.writer.client.task)->plan().restarts &&
        names.at(last->second.name).closes > 1)) {
    last->second.reserved = false;
    dirty.insert(writer_rank.last);
  }
  if (FileVersion* old = newest(given.name)) {
    old->reserved = changes;
    dirty.insert(old->id);
  }
  Name& known = entry_for(given.name);
  const bool starts_over = !changes && has_wildcard() && is_left_by_failed_job(known, task_table_);
  given.repeats = starts_over && writer_rank.has_several;
  if (starts_over) writer_rank.files = known.index;
  writer_rank.has_several = writer_rank.has_several || (writer_rank.files > 0 && known.closes == 0);
  known.writer_rank = key;
  has_replaced_old_files |= known.closes == 0 && given.at_path.is_ordinary();
  const FileId id = given.id = writer_rank.last = ++state.last_id;
  FileVersion& version = versions[id] = std::move(given);
  version.index = writer_rank.files++;
  version.reserved = true;
  version.first_path = version.path;
  for (const auto& reader : plan.readers) {
    const bool skipped = !queue_rules::is_due(reader.plan, version.index);
    version.reader_uses.push_back(
        {skipped, std::vector(reader.plan.ranks.back() + 1, FileUse::fresh)});
    version.is_consumed = version.is_consumed || skipped;
  }
  index(version);
  return version;
}

void FileStream::publish(FileVersion& version, const wire::PathState& at_path) {
  if (version.is_published() && version.at_path.id != version.write) ids_.erase(version.at_path.id);
  version.at_path = at_path;
  version.is_flushed = true;
  index(version);
}

void FileStream::make_newest(FileVersion& version) {
  Name& name = names.at(version.name);
  if (FileVersion* old = newest(name.name); old && old != &version) {
    old->reserved = false;
    dirty.insert(old->id);
    for (std::size_t reader = 0; reader < plan.readers.size(); ++reader) {
      const bool is_replaced = plan.readers[reader].newest && !version.reader_uses[reader].skipped;
      if (is_replaced || old->is_flushed || old->on_disk || version.on_disk || plan.needs_disk)
        old->reader_uses[reader].skipped = true;
    }
  }
  const Task* task = task_table_.find(version.writer.client.task);
  name.newest = version.id;
  name.freed = 0;
  name.task = version.writer.client.task;
  name.writer_rank = writer_rank_of(version.writer.client);
  name.iteration = task ? task->state.iteration : 0;
  name.index = version.index;
  name.is_of_failed_job = false;
  name.closes += !version.repeats;
  dirty.insert(version.id);
}

void FileStream::finish(FileVersion& version) {
  Name& name = names.at(version.name);
  const bool is_same_writer = name.task == version.writer.client.task;
  if (version.continues && is_same_writer) {
    if (FileVersion* old = newest(name.name)) old->was_changed = true;
    for (LastOpen& given : name.given) given.is_early = given.is_early || given.id == name.newest;
  }
  version.is_consumed |= std::ranges::any_of(version.opens, [&](const auto& open) {
    return reader(open.client) && open.client.task != version.writer.client.task;
  });
  for (const wire::FileReaderPlan& one : plan.readers) {
    version.is_consumed |= version.flushes && one.plan.task != version.writer.client.task &&
                           version.flushes->has_offered_all_to(one.plan.task);
  }
  version.state = FileVersion::State::closed;
  closing.erase(version.id);
  make_newest(version);
  if (is_declared()) name.next = std::max(name.next, version.next_step());
  state.closes += !version.repeats;
  if (is_declared()) drop_oldest(writer_rank_of(version.writer.client));
}

void FileStream::drop_oldest(const std::string& writer_rank) {
  for (std::size_t reader = 0; reader < plan.readers.size(); ++reader) {
    const wire::ReaderPlan& one = plan.readers[reader].plan;
    if (!queue_rules::drops_oldest(one, task_table_.find(one.task)->state.started)) continue;
    auto queued = backlog(reader, writer_rank);
    std::erase_if(queued, [&](FileId id) {
      return !versions.at(id).is_closed() || !versions.at(id).reader_uses[reader].is_untouched();
    });
    for (std::int64_t oldest = 0; oldest < queue_rules::excess(one, std::ssize(queued)); ++oldest) {
      skip(reader, versions.at(queued[oldest]));
    }
  }
  if (!plan.readers.empty() || plan.keep_all) return;
  std::int64_t newer = 0;
  for (const auto& [id, version] : versions | std::views::reverse) {
    if (writer_rank_of(version.writer.client) != writer_rank) continue;
    dirty.insert(id);
    if (newer++ > plan.queue) break;
  }
}

void FileStream::move(FileVersion& version, const std::string& path) {
  const std::string from = version.name;
  // Earlier versions under a temporary name that no reader has opened are skipped.
  for (const FileId id : names.at(from).versions) {
    for (std::size_t reader = 0; id < version.id && reader < plan.readers.size(); ++reader) {
      if (names.at(from).opened[reader] || !versions.at(id).is_gone) continue;
      versions.at(id).reader_uses[reader].skipped = true;
      dirty.insert(id);
    }
  }
  // Of two files that swap their names, the first to be reported has seemed to replace the other.
  if (version.is_closed() && !version.is_gone && names.at(from).newest != version.id) {
    for (std::size_t reader = 0; reader < plan.readers.size(); ++reader) {
      const wire::ReaderPlan& one = plan.readers[reader].plan;
      if (one.share.empty())
        version.reader_uses[reader].skipped = !queue_rules::is_due(one, version.index);
    }
  }
  if (names.at(from).newest == version.id) names.at(from).newest = 0;
  leave_name(version);
  version.path = path;
  version.name = name_of(path);
  WriterRank& writer_rank = writer_ranks.at(writer_rank_of(version.writer.client));
  writer_rank.has_several =
      writer_rank.has_several || (version.index > 0 && !names.contains(version.name));
  // A series that is renamed into place shows only now whether a restarted writer repeats it.
  version.repeats = version.before < 0 && has_wildcard() && writer_rank.has_several &&
                    is_left_by_failed_job(entry_for(version.name), task_table_);
  index(version);
  if (version.is_closed()) make_newest(version);
}

void FileStream::remove(FileVersion& version, bool is_copied) {
  version.is_copied |= is_copied && !version.is_gone && !version.is_from_variables;
  set_gone(version, true);
}

void FileStream::restore(FileVersion& version) {
  version.is_copied = false;
  set_gone(version, false);
}

void FileStream::set_gone(FileVersion& version, bool is_gone) {
  version.is_gone = is_gone;
  for (std::size_t reader = 0; reader < plan.readers.size(); ++reader) {
    if (plan.readers[reader].newest && plan.readers[reader].plan.every == 1) {
      version.reader_uses[reader].skipped = is_gone;
    }
  }
  dirty.insert(version.id);
}

void FileStream::leave_name(const FileVersion& version) {
  Name& name = names.at(version.name);
  name.versions.erase(version.id);
  if (name.versions.empty() && (name.closes == 0 || !is_declared())) names.erase(version.name);
}

void FileStream::erase(FileId id) {
  const FileVersion version = std::move(versions.extract(id).mapped());
  Name& name = names.at(version.name);
  if (name.newest == id && !version.is_gone) name.freed = version.write;
  leave_name(version);
  closing.erase(id);
  with_lost_flushes.erase(id);
  for (const wire::WriteId at_path : {version.write, version.at_path.id}) {
    if (const auto known = ids_.find(at_path); known != ids_.end() && known->second == id) {
      ids_.erase(known);
    }
  }
  keys.at(version.metadata.name).versions.erase(id);
  if (keys.at(version.metadata.name).versions.empty()) keys.erase(version.metadata.name);
  WriterRank& writer_rank = writer_ranks.at(writer_rank_of(version.writer.client));
  if (!version.is_closed() && writer_rank.last == id) --writer_rank.files;
  dirty.insert(id);
}

void FileStream::note_removal(Removal removal) {
  if (is_declared()) return;
  removals.push_back(std::move(removal));
  if (removals.size() > max_removals) removals.pop_front();
}

bool FileStream::is_removed_for_good(const std::string& path, std::int64_t since_ns) const {
  const auto last = std::ranges::find(removals.rbegin(), removals.rend(), path, &Removal::path);
  return last != removals.rend() && last->time_ns > since_ns && !task_table_.find(last->writer);
}

void FileStream::rebuild_indexes() {
  for (const std::string& name : names | std::views::keys) entry_for(name);
  for (auto& [id, version] : versions) {
    if (version.write == 0) {  // Version 1 knows a file by its name alone.
      version.write = wire::id_from(run, version.metadata.name, version.metadata.step);
      version.name = version.metadata.name;
      version.path = version.first_path = path_of(version.name);
      if (!plan.leaves_files) version.at_path = {wire::PathState::Kind::placeholder, version.write};
    }
    index(version);
    const std::string writer_rank = writer_rank_of(version.writer.client);
    writer_ranks[writer_rank].key = writer_rank;  // A damaged journal may lack it.
    if (version.state == FileVersion::State::closing) closing.insert(id);
    // A first flush that stayed as it was until the close is not lost: the closed file has it.
    std::erase_if(version.followers, [&, &version = version](const FollowerRecord& record) {
      return !record.is_lost && !version.is_flushed && record.last <= version.metadata.step;
    });
    for (FollowerRecord& record : version.followers) record.is_lost = true;
    if (!version.followers.empty()) with_lost_flushes.insert(id);
    for (std::size_t reader = 0; reader < version.reader_uses.size(); ++reader) {
      for (const int rank : plan.readers[reader].plan.ranks) {
        const FileUse use = version.reader_uses[reader].ranks[rank];
        if (use == FileUse::fresh) continue;
        advance_cursor(reader, rank, version);
        if (use == FileUse::opened) cursors_[reader].recent[rank].push_back(id);
      }
    }
  }
}

FileVersion* FileStream::next_for(std::size_t reader, int rank, const std::string& name) {
  FileVersion* chosen = nullptr;
  first_of(name, [&](FileVersion& version) {
    const auto& use = version.reader_uses[reader];
    if (!version.is_closed() || use.skipped || use.ranks[rank] != FileUse::fresh) return false;
    // The flushed state of a failed writer is only for readers that see what a disk would.
    if (version.is_flushed && !plan.readers[reader].newest) return false;
    chosen = &version;
    // The newest, unless the task's faster ranks have already chosen.
    return !plan.readers[reader].plan.latest || !use.is_untouched();
  });
  return chosen;
}

FileVersion* FileStream::held_by(std::size_t reader, int rank, const std::string& name) {
  const auto known = names.find(name);
  if (known == names.end()) return nullptr;
  for (const FileId id : known->second.versions | std::views::reverse) {
    FileVersion& version = versions.at(id);
    const auto& [skipped, ranks] = version.reader_uses[reader];
    // A window also releases the files that were skipped for it.
    const bool is_kept = ranks[rank] == FileUse::released && plan.keep_all && !skipped;
    if (ranks[rank] == FileUse::opened || is_kept) return &version;
  }
  return nullptr;
}

bool FileStream::has_writer_moved_on(std::size_t reader, int rank,
                                     const FileVersion& version) const {
  const std::string writer_rank = writer_rank_of(version.writer.client);
  const auto ranks = cursors_[reader].by_writer_rank.find(writer_rank);
  const bool has_cursor = ranks != cursors_[reader].by_writer_rank.end() && ranks->second.has(rank);
  const auto reached = has_cursor ? versions.find(ranks->second.asked(rank)) : versions.end();
  const FileVersion& last = reached == versions.end() ? version : reached->second;
  const std::int64_t begun_since = writer_ranks.at(writer_rank).files - 1 - last.index;
  return queue_rules::is_full(plan.readers[reader].plan, begun_since - 1);
}

bool FileStream::has_passed_inputs(std::size_t reader, const std::string& task) const {
  // The guess is checked when the run ends, and a persistent service would forget it in a crash.
  if (has_replaced_old_files || is_persistent_) return false;
  const wire::ReaderPlan& one = plan.readers[reader].plan;
  const ReaderTotals& totals = state.reader_totals[reader];
  const std::int64_t passed = totals.opened_any ? totals.reached + 1 : 0;
  return std::ranges::any_of(task_table_.find(task)->live | std::views::keys, [&](int rank) {
    const auto writer_rank = writer_ranks.find(writer_rank_of({task, rank}));
    const std::int64_t ahead =
        writer_rank == writer_ranks.end() ? 0 : writer_rank->second.files - passed;
    // The reader's ranks may share out the files that `every` leaves.
    return queue_rules::is_full(one, (ahead - 1) / (one.every * std::ssize(one.ranks)));
  });
}

void FileStream::open(std::size_t reader, int rank, FileVersion& version) {
  const auto& [one, is_newest, keeps, datasets] = plan.readers[reader];
  for (std::size_t other = 0; other < plan.readers.size(); ++other) {
    if (other != reader && queue_rules::are_sharing(one, plan.readers[other].plan)) {
      version.reader_uses[other].skipped = true;
    }
  }
  for (const FileId id : names.at(version.name).versions) {
    FileVersion& earlier = versions.at(id);
    if (id >= version.id || earlier.reader_uses[reader].ranks[rank] != FileUse::fresh) continue;
    if (one.latest && earlier.reader_uses[reader].is_untouched()) skip(reader, earlier);
    release(reader, rank, earlier);
  }
  version.reader_uses[reader].ranks[rank] = FileUse::opened;
  // An open before the close counts only if it lasts until then; see `finish`.
  version.is_consumed |= one.task != version.writer.client.task && !version.is_writing();
  Name& name = names.at(version.name);
  name.opened[reader] = state.reader_totals[reader].opened_any = true;
  if (LastOpen& given = name.given[reader]; version.id >= given.id) {
    given.id = version.id;
    given.is_early = version.was_changed;
  }
  state.reader_totals[reader].reached = version.index;
  dirty.insert(version.id);

  // A restarted writer repeats files. The rank releases those that it has read before.
  for (auto passed = versions.begin();
       has_repeats_ && !version.repeats && passed->first < version.id; ++passed) {
    FileVersion& repeat = passed->second;
    if (!repeat.repeats || is_newest || !names.at(repeat.name).opened[reader]) continue;
    if (repeat.reader_uses[reader].ranks[rank] != FileUse::fresh) continue;
    repeat.is_consumed = true;
    release(reader, rank, repeat);
  }
  advance_cursor(reader, rank, version);
  slide_window(reader, rank, version.id);
}

// A program may come back to a file, so files leave the window in the order of their last opens.
void FileStream::slide_window(std::size_t reader, int rank, FileId opened) {
  const wire::ReaderPlan& one = plan.readers[reader].plan;
  auto& recent = cursors_[reader].recent[rank];
  std::erase_if(recent, [&](FileId id) {
    return plan.readers[reader].keeps || id == opened || !versions.contains(id);
  });
  recent.push_back(opened);
  auto excess = std::ssize(recent) - queue_rules::window_size(one);
  std::erase_if(recent, [&, client = ClientId{one.task, rank}](FileId id) {
    if (excess-- <= 0 || versions.at(id).is_open_in(client)) return false;
    release(reader, rank, versions.at(id));
    return true;
  });
  if (one.window == 0) return;
  // Those that are still open stay, even beyond the window.
  const std::set<std::int64_t> held(recent.begin(), recent.end());
  const auto last = queue_rules::last_outside_window(held, std::max(one.window, std::ssize(held)));
  for (auto earlier = versions.begin(); std::cmp_less_equal(earlier->first, last); ++earlier) {
    if (!earlier->second.is_closed()) continue;
    earlier->second.is_consumed = true;
    release(reader, rank, earlier->second);
  }
}

bool FileStream::release_closed() {
  bool any = false;
  for (std::size_t reader = 0; reader < plan.readers.size() && !plan.keep_all; ++reader) {
    const auto& [one, is_newest, keeps, datasets] = plan.readers[reader];
    if (keeps || one.window > 0) continue;
    for (auto& [rank, recent] : cursors_[reader].recent) {
      any |= 0 < std::erase_if(recent, [&, client = ClientId{one.task, rank}](FileId id) {
               const auto version = versions.find(id);
               if (version == versions.end()) return true;
               if (version->second.is_open_in(client)) return false;
               release(reader, client.rank, version->second);
               return true;
             });
    }
  }
  return any;
}

void FileStream::end_rank(const ClientId& client) {
  const auto which = reader(client);
  if (!which) return;
  for (Reader& ranks : cursors_[*which].by_writer_rank | std::views::values) ranks.end(client.rank);
}

std::vector<std::string> FileStream::rewind(const Task& task) {
  for (std::size_t reader = 0; reader < plan.readers.size(); ++reader) {
    const wire::ReaderPlan& one = plan.readers[reader].plan;
    if (one.task != task.plan().name) continue;
    cursors_[reader] = Cursors();
    for (Name& name : names | std::views::values) name.given[reader] = {};
    for (auto& [id, version] : versions) {
      auto& ranks = version.reader_uses[reader].ranks;
      const auto has_released = [&](int rank) { return ranks[rank] == FileUse::released; };
      if (!std::ranges::all_of(one.ranks, has_released)) std::ranges::fill(ranks, FileUse::fresh);
      dirty.insert(id);
    }
  }
  for (auto& [id, version] : versions) {
    const auto is_its = [&](const auto& record) { return record.task == task.plan().name; };
    if (std::erase_if(version.followers, is_its) > 0) dirty.insert(id);
  }
  std::vector<std::string> written;
  for (auto& [name, known] : names) {
    if (known.task != task.plan().name || known.iteration != task.state.iteration) continue;
    known.is_of_failed_job = true;
    written.push_back(name);
  }
  return written;
}

std::vector<std::string> FileStream::full_queues(const ClientId& writer) const {
  const auto writer_rank = writer_ranks.find(writer_rank_of(writer));
  std::vector<std::string> tasks;
  for (std::size_t reader = 0; reader < plan.readers.size() && writer_rank != writer_ranks.end();
       ++reader) {
    const wire::ReaderPlan& one = plan.readers[reader].plan;
    const Task& task = *task_table_.find(one.task);
    if (!queue_rules::holds_writers_back(one, task.state.started && !task.ended()) ||
        one.task == writer.task || plan.ready_at_end ||
        !queue_rules::is_due(one, writer_rank->second.files)) {
      continue;
    }
    if (queue_rules::is_full(one, std::ssize(backlog(reader, writer_rank->first)))) {
      tasks.push_back(one.task);
    }
  }
  return tasks;
}

bool FileStream::holds(std::size_t reader, const FileVersion& version) const {
  const auto& [skipped, ranks] = version.reader_uses[reader];
  return !skipped &&
         std::ranges::any_of(plan.readers[reader].plan.ranks, [&, &ranks = ranks](int rank) {
           return ranks[rank] != FileUse::released && may_read(reader, rank);
         });
}

bool FileStream::awaits(std::size_t reader, const FileVersion& version) const {
  const auto& [skipped, ranks] = version.reader_uses[reader];
  return !skipped &&
         std::ranges::any_of(plan.readers[reader].plan.ranks, [&, &ranks = ranks](int rank) {
           return ranks[rank] == FileUse::fresh && may_read(reader, rank);
         });
}

bool FileStream::is_held(const FileVersion& version) const {
  return std::ranges::any_of(std::views::iota(std::size_t{0}, plan.readers.size()),
                             [&](std::size_t reader) { return holds(reader, version); });
}

bool FileStream::is_unread_output(const FileVersion& version) const {
  return is_declared() && !is_over && version.is_published() && version.at_path.is_placeholder() &&
         !version.is_from_variables &&
         (version.is_copied || (!version.is_gone && !version.is_consumed));
}

bool FileStream::is_needed(const FileVersion& version) const {
  if (!version.is_closed() || !version.opens.empty() || plan.keep_all) return true;
  if (!is_declared()) return !version.is_gone || version.is_copied;
  const auto may_write = [&](const std::string& task) {
    return !task_table_.find(task)->ended() ||
           (is_persistent_ && task_table_.find(task)->state.failed);
  };
  if (version.reserved && !version.is_gone && std::ranges::any_of(plan.writers, may_write)) {
    return true;
  }
  if (is_unread_output(version)) return true;
  // Another has been moved to its path, and it is yet to be reported where this one has gone.
  const auto there = versions.find(names.at(version.name).newest);
  if (!is_over && !version.is_gone && there != versions.end() && there->first != version.id &&
      there->second.path != there->second.first_path &&
      std::ranges::any_of(plan.readers, [&](const auto& reader) {
        return !task_table_.find(reader.plan.task)->ended();
      })) {
    return true;
  }
  if (!plan.readers.empty()) return is_held(version);
  return version.index + plan.queue >= writer_ranks.at(writer_rank_of(version.writer.client)).files;
}

bool FileStream::piles_up(std::size_t reader) const {
  const auto& [one, is_newest, keeps, datasets] = plan.readers[reader];
  const auto is_over_limit = [&, &one = one](std::int64_t held) {
    return queue_rules::is_over_limit(one, held, std::ssize(writer_ranks));
  };
  if (keeps || plan.keep_all || !is_over_limit(std::ssize(versions))) return false;
  return is_over_limit(
      std::ranges::count_if(versions | std::views::values, [&](const auto& version) {
        return version.id < reached(reader, writer_rank_of(version.writer.client)) &&
               holds(reader, version);
      }));
}

bool FileStream::may_get(const FileVersion& version, const ClientId& client) const {
  const auto which = reader(client);
  if (!version.is_closed() || !which || plan.keep_all) return version.is_closed();
  const auto& [skipped, ranks] = version.reader_uses[*which];
  return !skipped && ranks[client.rank] != FileUse::released;
}

bool FileStream::may_read(std::size_t reader, int rank) const {
  const Task& task = *task_table_.find(plan.readers[reader].plan.task);
  return task.live.contains(rank) || (task.plan().restarts && !task.ended()) ||
         (is_persistent_ && task.state.failed);
}

void FileStream::release(std::size_t reader, int rank, FileVersion& version) {
  if (std::exchange(version.reader_uses[reader].ranks[rank], FileUse::released) !=
      FileUse::released) {
    dirty.insert(version.id);
  }
}

void FileStream::skip(std::size_t reader, FileVersion& version) {
  version.reader_uses[reader].skipped = version.is_consumed = true;
  ++state.reader_totals[reader].skipped;
  dirty.insert(version.id);
}

void FileStream::advance_cursor(std::size_t reader, int rank, const FileVersion& version) {
  if (!task_table_.find(plan.readers[reader].plan.task)->live.contains(rank)) return;
  const std::string writer_rank = writer_rank_of(version.writer.client);
  Reader& ranks = cursors_[reader]
                      .by_writer_rank.try_emplace(writer_rank, wire::ReaderPlan{}, 0, true)
                      .first->second;
  ranks.restore(rank, {});
  ranks.release(rank, version.id);  // Each version itself records who still holds it.
}

FileId FileStream::reached(std::size_t reader, const std::string& writer_rank) const {
  const auto ranks = cursors_[reader].by_writer_rank.find(writer_rank);
  const bool has_any = ranks != cursors_[reader].by_writer_rank.end() && !ranks->second.ended();
  return has_any ? ranks->second.reached() : 0;
}

std::vector<FileId> FileStream::backlog(std::size_t reader, const std::string& writer_rank) const {
  std::vector<FileId> ids;
  // A reader with `latest` holds all that it has not skipped, also behind its position.
  const FileId after = plan.readers[reader].plan.latest ? 0 : reached(reader, writer_rank);
  for (auto next = versions.upper_bound(after); next != versions.end(); ++next) {
    const auto& [id, version] = *next;
    if (awaits(reader, version) && writer_rank_of(version.writer.client) == writer_rank)
      ids.push_back(id);
  }
  return ids;
}

}  // namespace hetstage::server
