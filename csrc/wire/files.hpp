#pragma once

// A workflow's files. The server knows their names, their versions and the steps that these consist
// of, and nothing of their format. Plans are also stored, so they gain members only at their ends.

#include "wire/plan.hpp"

namespace hetstage::wire {

struct FileReaderPlan {
  ReaderPlan plan;
  bool newest = false;  ///< It never runs beside a writer, and sees what a disk would show.
  bool keeps = false;   ///< It gives up no file before it ends.
  HETSTAGE_FIELDS(plan, newest, keeps)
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
  HETSTAGE_FIELDS(name, glob, root, writers, readers, queue, keep_all, leaves_files, needs_disk)
};

struct StepName {
  std::string name;
  Step step = 0;
  HETSTAGE_FIELDS(name, step)
  auto operator<=>(const StepName&) const = default;
};

/// FileGrant. From a process of a task, on a session from outside that lasts as long as it does.
struct FileOrder {
  enum class Verb : std::uint8_t {
    open,     ///< Waits for the version that is this rank's to read.
    follow,   ///< Likewise for the target of a link, which may be any file.
    look,     ///< Waits as `open` does, and opens nothing.
    create,   ///< Waits until the rank may write the next version.
    change,   ///< Likewise, for one that starts as the newest.
    join,     ///< Opens the version that another rank has been granted.
    close,    ///< Ends an open.
    publish,  ///< Ends the writing. Waits until all hosts show the name.
    abandon,  ///< Ends the writing, which has changed nothing.
    lose,     ///< Ends the writing, which has failed.
  };

  Verb verb = Verb::open;
  std::string task;
  int rank = 0;
  std::string path;     ///< Absolute.
  std::string alias;    ///< The file's own name, if it is in the folder in which the task started.
  bool exists = false;  ///< There is an ordinary file at the path.
  bool exclusive = false;       ///< Only a name that does not exist is to be created.
  bool on_disk = false;         ///< What is created is an ordinary file.
  StepName version;             ///< From `join` on, in place of the path.
  std::vector<StepName> parts;  ///< What is published.
  HETSTAGE_FIELDS(verb, task, rank, path, alias, exists, exclusive, on_disk, version, parts)
};

struct FileGrant {
  StepName version{.step = -1};  ///< With no step, the path is to be treated as any other.
  Step before = -1;              ///< The version that is changed.
  bool on_disk = false;
  std::vector<StepName> variables;  ///< If it consists of what was put without HDF5.
  HETSTAGE_FIELDS(version, before, on_disk, variables)
};

/// FileNews, once there is any. From the process that shows the names on a host. It also says that
/// the last news have been acted on.
struct WatchFiles {
  bool count_only = false;  ///< From the launcher, which is answered at once.
  HETSTAGE_FIELDS(count_only)
};

struct FileNews {
  struct Entry {
    std::string pattern;
    std::string name;
    bool shown = false;
    HETSTAGE_FIELDS(pattern, name, shown)
  };

  bool whole = false;  ///< No other name is shown.
  std::vector<Entry> entries;
  std::int64_t watchers = 0;  ///< Those that have acted on their first news.
  HETSTAGE_FIELDS(whole, entries, watchers)
};

}  // namespace hetstage::wire
