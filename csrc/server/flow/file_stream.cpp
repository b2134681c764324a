#include "server/flow/file_stream.hpp"

#include <fnmatch.h>

#include <ranges>
#include <utility>

namespace hetstage::server {
namespace {

using FileUse = FileVersion::Use;

bool has_number(const std::string& name) {
  return name.find_first_of("0123456789") < name.rfind('.');
}

std::string without_digits(std::string name) {
  std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
  return name;
}

}  // namespace

bool FileVersion::Reading::is_untouched() const {
  return !skipped && std::ranges::count(ranks, FileUse::fresh) == std::ssize(ranks);
}

bool FileVersion::is_open_in(const Who& who) const {
  return std::ranges::any_of(opens, [&](const Open& open) {
    return open.who.task == who.task && open.who.rank == who.rank;
  });
}

FileStream::FileStream(std::string run, wire::FilePlan given, const Roster& roster,
                       bool is_persistent)
    : run(std::move(run)),
      plan(std::move(given)),
      roster_(roster),
      is_persistent_(is_persistent),
      cursors_(plan.readers.size()) {
  state.tallies.resize(plan.readers.size());
}

std::optional<std::string> FileStream::name_of(const std::string& path) const {
  const std::size_t start = plan.glob.starts_with('/') ? 0 : path.rfind('/') + 1;
  if (::fnmatch(plan.glob.c_str(), path.c_str() + start, 0) != 0) return std::nullopt;
  return path.starts_with(plan.root) ? path.substr(plan.root.size()) : path;
}

std::optional<std::string> FileStream::file_of(const std::string& variable) const {
  const std::string folder = variable.starts_with('/') ? "" : plan.root;
  std::optional<std::string> first;
  for (auto end = variable.find('/', 1); end != std::string::npos;
       end = variable.find('/', end + 1)) {
    const std::string name = variable.substr(0, end);
    if (names.contains(name)) return name;
    if (!first && name_of(folder + name)) first = name;
  }
  return first;
}

bool FileStream::is_written_by(const std::string& task) const {
  return std::ranges::count(plan.writers, task) > 0;
}

std::optional<std::size_t> FileStream::reader(const Who& who) const {
  for (std::size_t reader = 0; reader < plan.readers.size(); ++reader) {
    const wire::ReaderPlan& one = plan.readers[reader].plan;
    if (one.task == who.task && std::ranges::binary_search(one.ranks, who.rank)) return reader;
  }
  return std::nullopt;
}

FileVersion* FileStream::find(const wire::StepName& version) {
  const auto name = names.find(version.name);
  if (name == names.end()) return nullptr;
  for (const FileId id : name->second.versions | std::views::reverse) {
    if (versions.at(id).is == version) return &versions.at(id);
  }
  return nullptr;
}

FileVersion* FileStream::pending(const std::string& name) {
  const auto known = names.find(name);
  if (known == names.end() || known->second.versions.empty()) return nullptr;
  FileVersion& last = versions.at(*known->second.versions.rbegin());
  return last.is_closed() ? nullptr : &last;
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
                                   const Who& who) {
  return first_of(name, [&](const FileVersion& version) {
    return may_get(version, who) && std::ranges::binary_search(version.parts, part);
  });
}

FileVersion* FileStream::with_steps(const wire::Next& next, const std::string& name,
                                    const Who& who) {
  const std::size_t which = reader(who).value_or(plan.readers.size());
  const bool is_declared = which < plan.readers.size();
  const bool latest = next.latest || (is_declared && plan.readers[which].plan.latest);
  FileVersion* chosen = nullptr;
  first_of(name, [&](FileVersion& version) {
    const auto has = [&](const std::string& variable) {
      return std::ranges::binary_search(version.parts, wire::StepName{variable, version.is.step});
    };
    if (version.is.step <= next.after || !may_get(version, who) ||
        !std::ranges::all_of(next.names, has)) {
      return false;
    }
    chosen = &version;
    return !latest || (is_declared && !version.readings[which].is_untouched());
  });
  return chosen;
}

bool FileStream::is_shown(const std::string& name) {
  return first_of(name, [](const FileVersion& version) {
    return !version.on_disk &&
           (version.is_closed() || version.state == FileVersion::State::closing);
  });
}

bool FileStream::is_of_series(const std::string& name) const {
  const auto known = names.find(name);
  if (known == names.end() || known->second.closes != 1 || !has_number(name)) return false;
  const auto version = versions.find(known->second.newest);
  if (version == versions.end()) return names.size() > 1;
  return authors.at(author_of(version->second.writer.who)).has_several;
}

FileVersion& FileStream::begin(const std::string& name, const FileVersion::Open& writer,
                               Step before) {
  Author& author = authors[author_of(writer.who)];
  author.key = author_of(writer.who);
  // A file of a series is done with when its writer begins the next.
  const auto last = versions.find(author.last);
  if (last != versions.end() && before < 0 && last->second.before < 0 && has_wildcard()) {
    last->second.reserved = false;
    touched.insert(author.last);
  }
  if (FileVersion* old = newest(name)) {
    old->reserved = before >= 0;
    touched.insert(old->id);
  }
  Name& known = names[name];
  const bool starts_over = known.is_of_failed_job && known.closes == 1 && before < 0 &&
                           has_wildcard() && has_number(name) &&
                           known.iteration == roster_.find(known.task)->state.iteration;
  const bool repeats = starts_over && author.has_several;
  if (starts_over) author.files = known.index;
  author.has_several = author.has_several || (author.files > 0 && known.closes == 0);
  known.name = name;
  known.author = author.key;
  known.opened.resize(plan.readers.size());
  const FileId id = author.last = ++state.last_id;
  FileVersion& version = versions[id] = {.id = id,
                                         .is = {name, known.next},
                                         .writer = writer,
                                         .index = author.files++,
                                         .before = before,
                                         .reserved = true};
  version.repeats = repeats;
  for (const auto& reader : plan.readers) {
    version.readings.push_back(
        {version.index % reader.plan.every != 0 || (repeats && !reader.newest),
         std::vector(reader.plan.ranks.back() + 1, FileUse::fresh)});
  }
  known.versions.insert(id);
  touched.insert(id);
  return version;
}

void FileStream::finish(FileVersion& version) {
  Name& name = names.at(version.is.name);
  if (FileVersion* old = newest(name.name)) {
    old->reserved = false;
    touched.insert(old->id);
    for (std::size_t reader = 0; reader < plan.readers.size(); ++reader) {
      const bool is_replaced = plan.readers[reader].newest && !version.readings[reader].skipped;
      if (is_replaced || old->on_disk || version.on_disk || plan.needs_disk)
        old->readings[reader].skipped = true;
    }
  }
  version.state = FileVersion::State::closed;
  closing.erase(version.id);
  name.next = version.is.step + 1;
  name.newest = version.id;
  name.task = version.writer.who.task;
  name.iteration = roster_.find(name.task)->state.iteration;
  name.index = version.index;
  name.is_of_failed_job = false;
  name.closes += !version.repeats;
  state.closes += !version.repeats;
  touched.insert(version.id);
  for (std::size_t reader = 0; reader < plan.readers.size(); ++reader) {
    const wire::ReaderPlan& one = plan.readers[reader].plan;
    if (!one.latest && !(one.drop && roster_.find(one.task)->state.started)) continue;
    auto queued = backlog(reader, author_of(version.writer.who));
    std::erase_if(queued, [&](FileId id) {
      return !versions.at(id).is_closed() || !versions.at(id).readings[reader].is_untouched();
    });
    for (std::int64_t oldest = 0; oldest < std::ssize(queued) - one.queue; ++oldest) {
      skip(reader, versions.at(queued[oldest]));
    }
  }
  if (!plan.readers.empty() || plan.keep_all) return;
  for (const auto& [id, other] : versions) touched.insert(id);
}

void FileStream::erase(FileId id) {
  const FileVersion version = std::move(versions.extract(id).mapped());
  Name& name = names.at(version.is.name);
  name.versions.erase(id);
  closing.erase(id);
  Author& author = authors.at(author_of(version.writer.who));
  if (!version.is_closed() && author.last == id) --author.files;
  if (name.versions.empty() && name.closes == 0) names.erase(version.is.name);
  touched.insert(id);
}

void FileStream::relink() {
  for (const auto& [id, version] : versions) {
    names[version.is.name].versions.insert(id);
    touched.insert(id);
    if (version.state == FileVersion::State::closing) closing.insert(id);
    for (std::size_t reader = 0; reader < version.readings.size(); ++reader) {
      for (const int rank : plan.readers[reader].plan.ranks) {
        const FileUse use = version.readings[reader].ranks[rank];
        if (use == FileUse::fresh) continue;
        cursors_[reader][rank].reached[author_of(version.writer.who)] = id;
        if (use == FileUse::opened) cursors_[reader][rank].recent.push_back(id);
      }
    }
  }
}

FileVersion* FileStream::next_for(std::size_t reader, int rank, const std::string& name) {
  FileVersion* chosen = nullptr;
  first_of(name, [&](FileVersion& version) {
    const auto& reading = version.readings[reader];
    if (!version.is_closed() || reading.skipped || reading.ranks[rank] != FileUse::fresh)
      return false;
    chosen = &version;
    // The newest, unless the task's faster ranks have already chosen.
    return !plan.readers[reader].plan.latest || !reading.is_untouched();
  });
  return chosen;
}

FileVersion* FileStream::held_by(std::size_t reader, int rank, const std::string& name) {
  const auto known = names.find(name);
  if (known == names.end()) return nullptr;
  for (const FileId id : known->second.versions | std::views::reverse) {
    FileVersion& version = versions.at(id);
    const FileUse use = version.readings[reader].ranks[rank];
    if (use == FileUse::opened || (use == FileUse::released && plan.keep_all)) return &version;
  }
  return nullptr;
}

bool FileStream::is_settled(std::size_t reader, int rank, const FileVersion& version) {
  Cursor& cursor = cursors_[reader][rank];
  const std::string author = author_of(version.writer.who);
  const bool is_last = !cursor.recent.empty() && cursor.recent.back() == version.id;
  if (!is_last && authors.at(author).last <= cursor.reached[author]) return false;
  const std::string& name = version.is.name;
  const std::string start = name.substr(0, name.find_first_of("0123456789"));
  return std::any_of(names.lower_bound(start), names.end(), [&](const auto& other) {
    return other.second.author == author && other.first != name &&
           without_digits(other.first) == without_digits(name);
  });
}

void FileStream::open(std::size_t reader, int rank, FileVersion& version) {
  const auto& [one, is_newest, keeps] = plan.readers[reader];
  for (std::size_t other = 0; other < plan.readers.size() && !one.share.empty(); ++other) {
    if (other != reader && plan.readers[other].plan.share == one.share) {
      version.readings[other].skipped = true;
    }
  }
  for (const FileId id : names.at(version.is.name).versions) {
    FileVersion& earlier = versions.at(id);
    if (id >= version.id || earlier.readings[reader].ranks[rank] != FileUse::fresh) continue;
    if (one.latest && earlier.readings[reader].is_untouched()) skip(reader, earlier);
    release(reader, rank, earlier);
  }
  version.readings[reader].ranks[rank] = FileUse::opened;
  names.at(version.is.name).opened[reader] = state.tallies[reader].opened_any = true;
  state.tallies[reader].reached = version.index;
  touched.insert(version.id);

  auto& [recent, reached] = cursors_[reader][rank];
  FileId& last = reached[author_of(version.writer.who)];
  last = std::max(last, version.id);
  std::erase_if(recent,
                [&](FileId id) { return keeps || id == version.id || !versions.contains(id); });
  recent.push_back(version.id);
  auto excess = std::ssize(recent) - std::max<std::int64_t>(one.window, 1);
  const bool has_full_window = one.window > 0 && excess >= 0;
  std::erase_if(recent, [&, who = Who{one.task, rank}](FileId id) {
    if (excess-- <= 0 || versions.at(id).is_open_in(who)) return false;
    release(reader, rank, versions.at(id));
    return true;
  });
  if (!has_full_window) return;
  const auto end = versions.find(std::ranges::min(recent));
  for (auto earlier = versions.begin(); earlier != end; ++earlier) {
    if (earlier->second.is_closed()) release(reader, rank, earlier->second);
  }
}

bool FileStream::let_go() {
  bool any = false;
  for (std::size_t reader = 0; reader < plan.readers.size() && !plan.keep_all; ++reader) {
    const auto& [one, is_newest, keeps] = plan.readers[reader];
    if (keeps || one.window > 0) continue;
    for (auto& [rank, cursor] : cursors_[reader]) {
      any |= 0 < std::erase_if(cursor.recent, [&, who = Who{one.task, rank}](FileId id) {
               const auto version = versions.find(id);
               if (version == versions.end()) return true;
               if (version->second.is_open_in(who)) return false;
               release(reader, who.rank, version->second);
               return true;
             });
    }
  }
  return any;
}

std::vector<std::string> FileStream::rewind(const Task& task) {
  for (std::size_t reader = 0; reader < plan.readers.size(); ++reader) {
    const wire::ReaderPlan& one = plan.readers[reader].plan;
    if (one.task != task.plan().name) continue;
    cursors_[reader].clear();
    for (auto& [id, version] : versions) {
      auto& ranks = version.readings[reader].ranks;
      const auto has_released = [&](int rank) { return ranks[rank] == FileUse::released; };
      if (!std::ranges::all_of(one.ranks, has_released)) std::ranges::fill(ranks, FileUse::fresh);
      touched.insert(id);
    }
  }
  std::vector<std::string> written;
  for (auto& [name, known] : names) {
    if (known.task != task.plan().name || known.iteration != task.state.iteration) continue;
    known.is_of_failed_job = true;
    written.push_back(name);
  }
  return written;
}

std::vector<std::string> FileStream::full_queues(const Who& writer) const {
  const auto author = authors.find(author_of(writer));
  std::vector<std::string> tasks;
  for (std::size_t reader = 0; reader < plan.readers.size() && author != authors.end(); ++reader) {
    const wire::ReaderPlan& one = plan.readers[reader].plan;
    const Task& task = *roster_.find(one.task);
    if (one.latest || one.drop || !task.state.started || task.ended() || one.task == writer.task ||
        author->second.files % one.every != 0) {
      continue;
    }
    if (std::ssize(backlog(reader, author->first)) >= one.queue) tasks.push_back(one.task);
  }
  return tasks;
}

bool FileStream::holds(std::size_t reader, const FileVersion& version) const {
  const auto& [skipped, ranks] = version.readings[reader];
  return !skipped &&
         std::ranges::any_of(plan.readers[reader].plan.ranks, [&, &ranks = ranks](int rank) {
           return ranks[rank] != FileUse::released && may_read(reader, rank);
         });
}

bool FileStream::awaits(std::size_t reader, const FileVersion& version) const {
  const auto& [skipped, ranks] = version.readings[reader];
  return !skipped &&
         std::ranges::any_of(plan.readers[reader].plan.ranks, [&, &ranks = ranks](int rank) {
           return ranks[rank] == FileUse::fresh && may_read(reader, rank);
         });
}

bool FileStream::needed(const FileVersion& version) const {
  if (!version.is_closed() || !version.opens.empty() || plan.keep_all) return true;
  const auto may_write = [&](const std::string& task) {
    return !roster_.find(task)->ended() || (is_persistent_ && roster_.find(task)->state.failed);
  };
  if (version.reserved && std::ranges::any_of(plan.writers, may_write)) return true;
  if (plan.readers.empty()) {
    return version.index + plan.queue >= authors.at(author_of(version.writer.who)).files;
  }
  return std::ranges::any_of(std::views::iota(std::size_t{0}, plan.readers.size()),
                             [&](std::size_t reader) { return holds(reader, version); });
}

bool FileStream::piles_up(std::size_t reader) const {
  const auto& [one, is_newest, keeps] = plan.readers[reader];
  const auto most = 2 * one.queue + one.window + 2 * std::ssize(authors);
  if (keeps || plan.keep_all || std::ssize(versions) <= most) return false;
  return most < std::ranges::count_if(
                    versions | std::views::values,
                    [&](const auto& version) {
                      return version.id < reached(reader, author_of(version.writer.who)) &&
                             holds(reader, version);
                    });
}

bool FileStream::may_get(const FileVersion& version, const Who& who) const {
  const auto which = reader(who);
  if (!version.is_closed() || !which || plan.keep_all) return version.is_closed();
  const auto& [skipped, ranks] = version.readings[*which];
  return !skipped && ranks[who.rank] != FileUse::released;
}

bool FileStream::may_read(std::size_t reader, int rank) const {
  const Task& task = *roster_.find(plan.readers[reader].plan.task);
  return task.live.contains(rank) || (task.plan().restarts && !task.ended()) ||
         (is_persistent_ && task.state.failed);
}

void FileStream::release(std::size_t reader, int rank, FileVersion& version) {
  if (std::exchange(version.readings[reader].ranks[rank], FileUse::released) != FileUse::released) {
    touched.insert(version.id);
  }
}

void FileStream::skip(std::size_t reader, FileVersion& version) {
  version.readings[reader].skipped = true;
  ++state.tallies[reader].skipped;
  touched.insert(version.id);
}

FileId FileStream::reached(std::size_t reader, const std::string& author) const {
  const Task& task = *roster_.find(plan.readers[reader].plan.task);
  std::optional<FileId> slowest;
  for (const auto& [rank, cursor] : cursors_[reader]) {
    const auto last = cursor.reached.find(author);
    if (last == cursor.reached.end() || !task.live.contains(rank)) continue;
    slowest = std::min(slowest.value_or(last->second), last->second);
  }
  return slowest.value_or(0);
}

std::vector<FileId> FileStream::backlog(std::size_t reader, const std::string& author) const {
  std::vector<FileId> ids;
  // One that follows the latest does not come back for what it has passed.
  const FileId after = plan.readers[reader].plan.latest ? 0 : reached(reader, author);
  for (auto next = versions.upper_bound(after); next != versions.end(); ++next) {
    const auto& [id, version] = *next;
    if (awaits(reader, version) && author_of(version.writer.who) == author) ids.push_back(id);
  }
  return ids;
}

}  // namespace hetstage::server
