#include "server/flow/flow_journal.hpp"

namespace hetstage::server {
namespace {

struct NameBinding {
  std::string name;
  std::uint64_t variable = 0;
  HETSTAGE_FIELDS(name, variable)
};

struct RankBinding {
  std::string name;
  std::uint64_t variable = 0;
  std::optional<int> rank;  ///< None for all.
  HETSTAGE_FIELDS(name, variable, rank)
};

struct RunRecord {
  Run::State state;
  std::vector<NameBinding> external;
  HETSTAGE_FIELDS(state, external)
};

struct TaskRecord {
  Task::State state;
  std::vector<int> ended;
  std::vector<RankBinding> followed;
  HETSTAGE_FIELDS(state, ended, followed)
};

struct StepRecord {
  std::uint64_t variable = 0;
  Step step = 0;
  StepState state;
  std::vector<Hyperslab> given_parts;
  HETSTAGE_FIELDS(variable, step, state, given_parts)
};

/// The most given parts that are stored of an incomplete step, whose record each put rewrites.
constexpr std::size_t max_stored_parts = 256;

std::string step_record(const Variable& variable, Step step, const StepState& state) {
  StepRecord record{variable.id, step, state};
  if (state.given_parts) {
    const auto& parts = state.given_parts->all();
    std::copy_n(parts.begin(), std::min(parts.size(), max_stored_parts),
                std::back_inserter(record.given_parts));
  }
  return stored(record);
}

struct ReaderRecord {
  std::uint64_t variable = 0;
  Reader::State state;
  HETSTAGE_FIELDS(variable, state)
};

struct RankRecord {
  std::uint64_t variable = 0;
  std::string task;
  int rank = 0;
  std::optional<Reader::Cursor> reading;
  std::optional<Writers::Cursor> writing;
  HETSTAGE_FIELDS(variable, task, rank, reading, writing)
};

/// One part of a stream of files.
template <class Part>
struct FileRecord {
  std::string run;
  std::string pattern;
  Part part;
  HETSTAGE_FIELDS(run, pattern, part)
};

/// A null `part` erases the entry.
template <class Part, class... Key>
void note_part(JournalChanges& changes, const FileStream& stream, char kind, const Part* part,
               const Key&... key) {
  changes.entries[key_of(kind, stream.run, stream.plan.name, key...)] =
      part ? stored(FileRecord<Part>{stream.run, stream.plan.name, *part}) : "";
}

template <class Map>
const typename Map::mapped_type* entry_of(const Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

std::string run_record(const Run* run) {
  if (!run) return {};
  RunRecord record{run->state};
  for (const auto& [name, variable] : run->external)
    record.external.push_back({name, variable->id});
  return stored(record);
}

std::string task_record(const Task* task) {
  if (!task) return {};
  TaskRecord record{task->state};
  for (const auto& [key, meant] : task->followed)
    record.followed.push_back({key.first, meant->id, key.second});
  for (int rank = 0; task->live.size() + record.ended.size() < std::size_t(task->plan().ranks);
       ++rank) {
    if (!task->live.contains(rank)) record.ended.push_back(rank);
  }
  return stored(record);
}

const Reader* declared_reader(Variable& variable, const std::string& task) {
  const Reader* reader = variable.reader(task);
  return reader && reader->declared() ? reader : nullptr;
}

std::string rank_record(Variable& variable, const std::string& task, int rank) {
  const Reader* reader = declared_reader(variable, task);
  const RankRecord record{variable.id, task, rank, reader ? reader->cursor(rank) : std::nullopt,
                          variable.writers.cursor(task, rank)};
  return record.reading || record.writing ? stored(record) : "";
}

/// Whether all its signed numbers, which are steps, counts and sizes, are safe to compute with.
template <class T>
bool is_in_range(const T& value) {
  if constexpr (std::is_same_v<T, std::int64_t>) {
    return value >= -max_extent && value <= 4 * max_extent;
  } else if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string>) {
    return true;
  } else if constexpr (wire::is_a<T, std::optional>) {
    return !value || is_in_range(*value);
  } else if constexpr (wire::Sequence<T>) {
    return std::ranges::all_of(value, [](const auto& item) { return is_in_range(item); });
  } else {
    return wire::with_members(value, [](auto&... each) { return (is_in_range(each) && ...); });
  }
}

/// Whether all its elements are inside an array of this shape.
bool is_inside(const Hyperslab& part, const Dims& shape) {
  const auto ndim = shape.size();
  if (part.first.size() != ndim || part.step.size() != ndim || part.count.size() != ndim ||
      part.at.size() != ndim) {
    return false;
  }
  for (std::size_t axis = 0; axis < ndim; ++axis) {
    const auto first = part.first[axis];
    const auto last = first + static_cast<__int128>(part.count[axis] - 1) * part.step[axis];
    const auto is_in = [&](__int128 at) { return at >= 0 && at < shape[axis]; };
    if (part.count[axis] < 1 || part.step[axis] == 0 || !is_in(first) || !is_in(last)) return false;
  }
  return true;
}

void check_record(const StepRecord& record) {
  const StepState& state = record.state;
  const Dims& corner = state.shape.value_or(state.reach);
  if (record.step < 0 || record.step > max_extent || corner.size() != state.reach.size() ||
      state.type.size_bytes < 1 || !fits(corner, state.type.size_bytes) ||
      state.given > StepState::Given::all || (state.complete && !state.has_blocks) ||
      (state.given == StepState::Given::all && !state.complete) ||
      (state.is_local && (state.shape || state.reach.empty()))) {
    throw_inconsistent();
  }
}

/// Visits each record of one kind. Those for which `visit` returns false are erased: their owner
/// was erased just before the crash.
template <class Record, class Visit>
void replay(Journal& journal, char kind, const Visit& visit) {
  std::vector<Journal::Entry> strays;
  journal.for_each([&](const std::string& key, std::string_view value) {
    if (!key.starts_with(kind)) return;
    auto record = loaded<Record>(value);
    if (!is_in_range(record)) throw_inconsistent();
    if (!visit(std::move(record))) strays.push_back({key});
  });
  journal.write(strays);
}

template <class Part, class Visit>
void replay_files(FlowState& flow, char kind, const Visit& visit) {
  replay<FileRecord<Part>>(*flow.changes.journal, kind, [&](FileRecord<Part> record) {
    if (record.pattern.empty()) flow.undeclared_files(record.run);
    const auto stream = std::ranges::find_if(flow.file_streams, [&](const FileStream& one) {
      return one.run == record.run && one.plan.name == record.pattern;
    });
    if (stream != flow.file_streams.end()) visit(*stream, std::move(record.part));
    return stream != flow.file_streams.end();
  });
}

/// Checks the box of a stored put, and gives it a store that this service has.
template <class Put>
void adopt_put(FlowState& flow, Put& put) {
  if (put.box.hi.size() != put.box.ndim() || !fits(put.box.lo) || !fits(put.box.hi) ||
      !fits(put.box.shape())) {
    throw_inconsistent();
  }
  Variable* variable = flow.catalog.find(put.variable);
  const StepState* state = variable ? variable->find(put.step, put.step_id) : nullptr;
  if (state && (state->is_local != put.local.has_value() ||
                (put.local && put.box.ndim() != state->reach.size()))) {
    throw_inconsistent();
  }
  // A backup may have had other stores.
  const auto& stores = flow.mail.group.stores;
  if (std::ranges::count(stores, put.store) == 0) put.store = stores.front();
}

void load_put_tables(FlowState& flow) {
  std::map<BlockId, PutTable::Entry> entries;  // Later ones replace earlier ones.
  replay<PutTable::Entry>(*flow.changes.journal, 'l', [&](PutTable::Entry entry) {
    adopt_put(flow, entry);
    Variable* variable = flow.catalog.find(entry.variable);
    if (!variable || !variable->find(entry.step, entry.step_id)) return false;
    return entries.emplace(entry.block, entry).second;
  });
  for (auto& [block, entry] : entries) {
    Variable& variable = *flow.catalog.find(entry.variable);
    variable.table_of(variable.steps.at(entry.step)).add(entry);
  }
}

void load_files(FlowState& flow) {
  using Stream = FileStream;
  for (const auto& [name, run] : flow.catalog.runs) flow.add_streams(run.state);
  replay_files<Stream::State>(flow, 'p', [](Stream& to, auto state) { to.state = state; });
  replay_files<Stream::Name>(flow, 'n', [](Stream& to, auto one) { to.names[one.name] = one; });
  replay_files<Stream::WriterRank>(flow, 'a',
                                   [](Stream& to, auto one) { to.writer_ranks[one.key] = one; });
  replay_files<FileVersion>(flow, 'f', [](Stream& to, auto one) { to.versions[one.id] = one; });
  for (Stream& stream : flow.file_streams) stream.rebuild_indexes();
}

}  // namespace

void note_changed(JournalChanges& changes, const FileStream& stream, FileId id) {
  if (!changes.journal) return;
  const FileVersion* version = entry_of(stream.versions, id);
  note_part(changes, stream, 'f', version, id);
  note_part(changes, stream, 'p', &stream.state);
  if (!version) return;
  const std::string author = writer_rank_of(version->writer.client);
  note_part(changes, stream, 'a', entry_of(stream.writer_ranks, author), author);
  note_changed(changes, stream, version->name);
}

void note_changed(JournalChanges& changes, const FileStream& stream, const std::string& name) {
  if (changes.journal) note_part(changes, stream, 'n', entry_of(stream.names, name), name);
}

void note_erased(JournalChanges& changes, const FileStream& stream) {
  if (!changes.journal) return;
  const FileVersion* gone = nullptr;
  note_part(changes, stream, 'p', gone);
  for (const auto& [name, known] : stream.names) note_part(changes, stream, 'n', gone, name);
  for (const auto& [key, author] : stream.writer_ranks) note_part(changes, stream, 'a', gone, key);
  for (const auto& [id, version] : stream.versions) note_part(changes, stream, 'f', gone, id);
}

void write_journal(FlowState& flow) {
  JournalChanges& changes = flow.changes;
  if (changes.runs.empty() && changes.tasks.empty() && changes.variables.empty() &&
      changes.entries.empty())
    return;
  std::vector<Journal::Entry> entries;
  std::set<std::pair<Variable*, std::string>> readers;
  for (const auto& name : changes.runs) {
    entries.push_back({key_of('w', name), run_record(flow.catalog.find_run(name))});
  }
  for (const auto& name : changes.tasks) {
    entries.push_back({key_of('t', name), task_record(flow.task_table.find(name))});
  }
  for (Variable* variable : changes.variables) {
    entries.push_back({key_of('v', variable->id), stored(variable->state())});
    for (const auto& [task, reader] : variable->readers) {
      if (reader.selective()) readers.emplace(variable, task);  // Others' moves can skip its steps.
    }
  }
  for (const auto& [variable, step] : changes.steps) {
    for (const StepState* state : {variable->find(step), variable->released.find(step)}) {
      if (state) entries.push_back({key_of('s', state->id), step_record(*variable, step, *state)});
    }
  }
  for (const auto& [variable, task, rank] : changes.ranks) {
    entries.push_back({key_of('m', variable->id, task, rank), rank_record(*variable, task, rank)});
    readers.emplace(variable, task);
  }
  for (const auto& [variable, task] : readers) {
    const Reader* reader = declared_reader(*variable, task);
    entries.push_back({key_of('r', variable->id, task),
                       reader ? stored(ReaderRecord{variable->id, reader->state()}) : ""});
  }
  for (const auto& [key, value] : changes.entries) entries.push_back({key, value});
  try {
    changes.journal->write(entries);
  } catch (const Error& error) {  // Ends the server, not just one request.
    throw std::runtime_error(error.what());
  }
  changes = {changes.journal};
}

void load_journal(FlowState& flow) {
  Journal& journal = *flow.changes.journal;
  Catalog& catalog = flow.catalog;
  const auto role = [&](std::uint64_t id, const std::string& task) {
    Variable* variable = flow.task_table.find(task) ? catalog.find(id) : nullptr;
    if (variable) flow.task_table.at(task).roles.insert(variable);
    return variable;
  };
  replay<Variable::State>(journal, 'v', [&](const Variable::State& state) {
    if (!state.put_steps.is_valid() || !std::ranges::is_sorted(state.empty_steps.lost))
      throw_inconsistent();
    catalog.add(state);
    return true;
  });
  replay<RunRecord>(journal, 'w', [&](const RunRecord& record) {
    Run& run = catalog.runs[record.state.name] = {record.state};
    for (const auto& [name, id] : record.external) {
      if (!(run.external[name] = catalog.find(id))) throw_inconsistent();
    }
    return true;
  });
  replay<TaskRecord>(journal, 't', [&](const TaskRecord& record) {
    if (!record.state.outside && !catalog.find_run(record.state.run)) return false;
    Task& task = flow.task_table.add(record.state);
    for (const int rank : record.ended) task.live.erase(rank);
    for (const auto& [name, id, only] : record.followed) {
      Variable* variable = catalog.find(id);
      for (int rank = only.value_or(0); variable && rank <= only.value_or(task.plan().ranks - 1);
           ++rank) {
        task.followed[{name, rank}] = variable;
      }
    }
    return true;
  });
  replay<StepRecord>(journal, 's', [&](StepRecord record) {
    check_record(record);
    Variable* variable = catalog.find(record.variable);
    if (!variable) return false;
    StepState& state = variable->steps[record.step] = std::move(record.state);
    for (const Hyperslab& part : record.given_parts) {
      // The reach of a step with no shape is stored only when a put has been answered.
      if (is_inside(part, state.shape.value_or(state.reach))) state.give(part);
    }
    if (state.complete) variable->note_complete(record.step);
    if (state.is_local) variable->table_of(state);
    for (const std::uint32_t writer : state.writers) flow.task_table.skip_to(writer);
    return true;
  });
  load_put_tables(flow);
  replay<ReleasedSteps::Digests>(journal, 'd', [&](const ReleasedSteps::Digests& record) {
    for (const auto& [tile, digest] : record.tiles.value_or(std::vector<DigestedTile>{})) {
      if (!is_inside(tile, Dims(tile.first.size(), max_extent)) || !fits(tile.bounds().shape())) {
        throw_inconsistent();
      }
    }
    Variable* variable = catalog.find(record.variable);
    if (variable) variable->released.restore(record);
    return variable != nullptr;
  });
  replay<Transaction::State>(journal, 'y', [&](const Transaction::State& state) {
    flow.transactions[state.key()] = {state};
    return true;
  });
  replay<Transaction::Put>(journal, 'x', [&](Transaction::Put put) {
    adopt_put(flow, put);
    if (!put.is_stored || !flow.transactions.contains(put.of.key())) put.of.id = 0;
    flow.transactions.try_emplace(put.of.key(), put.of).first->second.puts[put.block] = put;
    return true;
  });
  replay<ReaderRecord>(journal, 'r', [&](const ReaderRecord& record) {
    check_reader(record.state.plan);
    Variable* variable = role(record.variable, record.state.plan.task);
    if (!variable) return false;
    const std::string& task = record.state.plan.task;
    variable->readers.try_emplace(task, record.state, flow.task_table.at(task).state.number);
    return true;
  });
  replay<RankRecord>(journal, 'm', [&](const RankRecord& record) {
    Variable* variable = role(record.variable, record.task);
    if (!variable) return false;
    Reader* reader = variable->reader(record.task);
    if (reader && record.reading) reader->restore(record.rank, *record.reading);
    if (record.writing) variable->writers.restore(record.task, record.rank, *record.writing);
    return true;
  });
  load_files(flow);
}

}  // namespace hetstage::server
