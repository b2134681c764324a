#pragma once

// Staged files. The server knows their names, their versions and the steps that these consist
// of, and nothing of their format. Plans are also stored, so they gain members only at their ends.

#include "wire/plan.hpp"

namespace hetstage::wire {

struct FileReaderPlan {
  ReaderPlan plan;
  bool newest = false;  ///< It never runs beside a writer, and sees what a disk would show.
  bool keeps = false;   ///< It releases no file before it ends.
  std::vector<std::string> datasets;  ///< The variables `FILE/PATH` that its `reads` name.
  HETSTAGE_FIELDS(plan, newest, keeps, datasets)
};

/// The files that one pattern matches.
struct FilePlan {
  std::string name;
  std::string
      glob;  ///< For a file's absolute path if it starts with a slash; else for its own name.
  std::string root;  ///< Ends with a slash. A file below it is named by its path from there.
  std::vector<std::string> writers;
  std::vector<FileReaderPlan> readers;
  std::int64_t queue = 4;  ///< How many files stay if there are no readers.
  bool keep_all = false;
  bool leaves_files = false;  ///< Each is also on disk, in its newest version.
  bool needs_disk = false;    ///< A version can be read only until the next is begun.
  bool ready_at_end = false;  ///< Opens wait for the end of the writer's job.
  HETSTAGE_FIELDS(name, glob, root, writers, readers, queue, keep_all, leaves_files, needs_disk,
                  ready_at_end)
};

struct StepName {
  std::string name;
  Step step = 0;
  HETSTAGE_FIELDS(name, step)
  auto operator<=>(const StepName&) const = default;
};

/// Stands for one write of one file, from its create or change to its close, on any service.
using WriteId = std::uint64_t;

/// What is at a path.
struct PathState {
  enum class Kind : std::uint8_t { nothing, placeholder, ordinary };

  Kind kind = Kind::nothing;
  WriteId id = 0;  ///< An ordinary file has another after each change.
  HETSTAGE_FIELDS(kind, id)
  bool operator==(const PathState&) const = default;

  bool is_nothing() const { return kind == Kind::nothing; }
  bool is_placeholder() const { return kind == Kind::placeholder; }
  bool is_ordinary() const { return kind == Kind::ordinary; }
};

/// The folder of a path, as one host sees it.
struct FolderId {
  std::string host;
  std::uint64_t inode = 0;
  HETSTAGE_FIELDS(host, inode)

  bool shares(const FolderId& other) const { return host == other.host || inode == other.inode; }
};

/// Where the metadata of a flushed state is: in the first bytes of a step.
struct FileLog {
  StepName variable;
  std::int64_t size_bytes = 0;  ///< 0 if there is none.
  HETSTAGE_FIELDS(variable, size_bytes)
};

/// The next step of `FILE/PATH`, for those who follow the flushes.
struct FlushedDataset {
  std::string name;
  StepName source;
  Dims shape;
  HETSTAGE_FIELDS(name, source, shape)
};

/// Changes that the service makes atomically. The names are of variables, at the version's step.
struct FileChanges {
  struct Renaming {
    std::string from, to;
    HETSTAGE_FIELDS(from, to)
  };

  /// Counts up, so that a call that arrives twice acts once.
  std::int64_t serial = 0;
  std::vector<std::string> retired;  ///< To be freed.
  std::vector<Renaming> renamed;
  FileLog log;
  std::vector<FlushedDataset> datasets;
  HETSTAGE_FIELDS(serial, retired, renamed, log, datasets)
};

/// Answered by FileReply. It comes on a session from outside that lasts as long as its process.
struct FileCall {
  enum class Verb : std::uint8_t {
    open,         ///< Waits for the version that is this rank's to read.
    open_target,  ///< Likewise for the target of a link, which may be any file.
    probe,        ///< Waits as `open` does, and opens nothing.
    create,       ///< Waits until the rank may write the next version.
    change,       ///< Likewise, for one that starts as the one at the path.
    import_v1,    ///< Takes the variables that version 1 has left for the file at the path.
    rename,       ///< Says that the file at the path was at `renamed_from`.
    join,         ///< Opens the version `write`. If `live`, its newest change instead.
    close,        ///< Ends an open.
    flush,        ///< Commits what has been written, so that it outlasts the writer.
    apply,        ///< Applies the `changes`, and nothing else.
    publish,      ///< Ends the writing. Waits until all hosts show the name.
    abandon,      ///< Ends the writing, which has changed nothing.
    fail,         ///< Ends the writing, which has failed.
  };

  Verb verb = Verb::open;
  std::string task;  ///< Empty under `exec`.
  int rank = 0;
  std::string path;   ///< Absolute.
  std::string alias;  ///< From the folder in which the program started, if it is below that.
  PathState found;    ///< At the path.
  FolderId site;
  std::string program;          ///< What to call a writer that is no task's.
  bool exclusive = false;       ///< Only a name that does not exist is to be created.
  bool on_disk = false;         ///< What is written is an ordinary file.
  bool live = false;            ///< SWMR: the file is read while it is written.
  bool blocking = true;         ///< Otherwise the answer says what it would wait for.
  WriteId write = 0;            ///< A writer chooses it. From `join` on, it names the version.
  std::vector<StepName> parts;  ///< What is published, or adopted. The first is the metadata.
  FileChanges changes;          ///< For `flush`, `apply` and `publish`.
  std::string renamed_from;
  std::int64_t started_ns = 0;  ///< When the process has started, by its host's clock.
  HETSTAGE_FIELDS(verb, task, rank, path, alias, found, site, program, exclusive, on_disk, live,
                  blocking, write, parts, changes, renamed_from, started_ns)

  /// Whether a reader's full queue can hold it back.
  bool writes() const {
    return verb == Verb::create || verb == Verb::change || verb == Verb::flush;
  }
};

struct FileReply {
  WriteId write = 0;  ///< With none, and no `variables`, HDF5 is to open the path itself.
  StepName version{.step = -1};  ///< Its name in staging, and the step that its writer puts.
  StepName before{.step = -1};   ///< The version that is changed.
  bool on_disk = false;
  bool is_open = false;             ///< Its writer is still at work.
  std::vector<StepName> variables;  ///< If it consists of what was put without HDF5.
  std::string awaited;              ///< What a call that is not `blocking` would wait for.
  bool is_unlisted = false;         ///< Its name has steps that belong to no version.
  FileLog log;                      ///< If what is read, or changed, is a flushed state.
  /// After a flush: somebody wants the steps of its datasets. For a change: a reader has it open.
  bool is_followed = false;
  HETSTAGE_FIELDS(write, version, before, on_disk, is_open, variables, awaited, is_unlisted, log,
                  is_followed)
};

/// Answered by FileUpdates when there are any. It comes from the process that keeps a host's
/// placeholders, and confirms that the last updates have been made.
struct WatchFiles {
  bool count_only = false;  ///< From the launcher, which is answered at once.
  HETSTAGE_FIELDS(count_only)
};

/// Answered by FileUpdates, with the files that must be written to disk as the run ends.
struct ReviewFiles {};

struct FileUpdates {
  struct Entry {
    std::string pattern;
    std::string name;
    bool shown = false;
    WriteId write = 0;       ///< Of the placeholder to show, or of the one that has been freed.
    FolderId site;           ///< Where its writer has left that.
    bool is_copied = false;  ///< Of a review: its placeholder was copied, and then removed.
    HETSTAGE_FIELDS(pattern, name, shown, write, site, is_copied)
  };

  /// An ordinary file that a reader has been given while writers ran.
  struct Input {
    std::string path;
    WriteId id = 0;
    FolderId site;
    std::string fault;  ///< What is wrong, if another file is at the path by now.
    HETSTAGE_FIELDS(path, id, site, fault)
  };

  bool whole = false;  ///< The entries are all the names that there are.
  std::vector<Entry> entries;
  std::int64_t watchers = 0;        ///< How many watchers have made their first updates.
  std::vector<std::string> faults;  ///< Of a review: who was left with an early state of a file.
  std::vector<Input> inputs;        ///< Of a review.
  HETSTAGE_FIELDS(whole, entries, watchers, faults, inputs)
};

}  // namespace hetstage::wire
