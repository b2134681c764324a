#pragma once

#include <deque>

#include "server/flow/files/flushed_steps.hpp"
#include "server/flow/tasks/task_table.hpp"
#include "wire/queue_rules.hpp"

namespace hetstage::server {

/// Counts up, over all of a stream's names, in the order in which writers begin their files.
using FileId = std::uint64_t;

/// Each rank writes its own sequence of files.
inline std::string writer_rank_of(const ClientId& client) {
  return text(client.task, ' ', client.rank);
}

/// One write of one file. Its `name` follows renames, while its steps keep the name under which it
/// was written.
struct FileVersion {
  enum class State : std::uint8_t {
    writing,
    closing,  ///< Complete, but some host has yet to show its placeholder.
    closed,
    lost,  ///< Its writer has failed, or has gone.
  };
  enum class Use : std::uint8_t { fresh, opened, released };

  /// What a declared reader has done with it.
  struct ReaderUse {
    bool skipped = false;
    std::vector<Use> ranks;
    HETSTAGE_FIELDS(skipped, ranks)

    bool is_untouched() const;
  };
  struct Open {
    ClientId client;
    std::string process;
    HETSTAGE_FIELDS(client, process)
  };

  FileId id = 0;
  /// The variable and step that hold its metadata. Its datasets are variables below that name.
  wire::StepName metadata;
  State state = State::writing;
  Open writer;
  std::int64_t index = 0;  ///< Among the files of its writer's rank.
  Step before = -1;        ///< The version that it was changed from.
  bool on_disk = false;
  bool is_from_variables = false;  ///< It consists of variables that were put without HDF5.
  bool reserved = false;           ///< A writer may yet want to change it.
  /// Its steps, sorted. Until its close, those of the version that it changes.
  std::vector<wire::StepName> parts;
  std::vector<ReaderUse> reader_uses;
  std::vector<Open> opens;
  bool repeats = false;  ///< A restarted writer has made a file of its series again.
  wire::WriteId write = 0;
  std::string name;
  std::string path, first_path;
  wire::PathState
      at_path;  ///< What its writer has left at the path; before that, what it has found.
  wire::FolderId site;
  std::string program;         ///< Its writer, if that is no task's.
  wire::WriteId replaces = 0;  ///< The version that was at the path.
  /// It changes that version, in memory or on disk, instead of creating the file anew.
  bool continues = false;
  bool is_live = false;  ///< SWMR readers may open it before its close.
  /// It has been flushed but not closed. That stays so if its writer dies.
  bool is_flushed = false;
  bool is_gone = false;      ///< A disk would no longer have it.
  bool is_consumed = false;  ///< A reader has opened it, or its options have skipped it.
  bool was_changed = false;  ///< Its writer has gone on to change it.
  wire::FileLog log;         ///< While it `is_flushed`.
  /// The serial number of the last FileChanges that has been applied.
  std::int64_t changes = 0;
  Step last_step = -1;  ///< The last step that followers of its flushes may have got.
  /// It `is_gone`, but its placeholder may have been copied, so it is kept for that copy.
  bool is_copied = false;
  wire::WriteId first_write = 0;  ///< The write that created the file, if this one changes it.
  std::vector<FollowerRecord> followers;
  HETSTAGE_FIELDS(id, metadata, state, writer, index, before, on_disk, is_from_variables, reserved,
                  parts, reader_uses, opens, repeats, write, name, path, first_path, at_path, site,
                  program, replaces, continues, is_live, is_flushed, is_gone, is_consumed,
                  was_changed, log, changes, last_step, is_copied, first_write, followers)

  /// The steps whose reference counts include it.
  std::vector<wire::StepName> referenced;
  std::shared_ptr<FlushedSteps> flushes;
  std::int64_t moved_ns = 0;  ///< When it came to its path, by its file system's clock.

  bool is_closed() const { return state == State::closed; }
  bool is_writing() const { return state == State::writing; }
  bool is_lost() const { return state == State::lost; }
  /// Whether its writer has left something at the path.
  bool is_published() const { return is_flushed || !(is_writing() || is_lost()); }
  bool is_open_in(const ClientId& client) const;
  /// The same for all versions that would have one inode on a disk.
  wire::WriteId lineage() const { return first_write ? first_write : write; }
  /// The first step that a later version of its name may have.
  Step next_step() const { return std::max(metadata.step, last_step) + 1; }
};

/// The files of one pattern: who has read which, which version a rank gets next, and which may be
/// freed. Files that are written under `exec` form a stream with no plan, whose names are paths.
class FileStream {
 public:
  /// The version of a name that a reader has last opened.
  struct LastOpen {
    FileId id = 0;
    bool is_early = false;  ///< Its writer has gone on to change it.
    /// It was given one version twice, as no other seemed to be coming.
    bool was_repeated = false;
    HETSTAGE_FIELDS(id, is_early, was_repeated)
  };
  /// One file name. In a workflow the record outlasts its versions.
  struct Name {
    std::string name;
    Step next = 0;                     ///< The number of its next version.
    std::int64_t closes = 0;           ///< How many of its versions have been closed.
    FileId newest = 0;                 ///< The last that has been closed.
    std::vector<std::uint8_t> opened;  ///< By reader: whether it has ever opened one.
    // Of the newest version:
    std::string task;
    std::int64_t iteration = 0;
    std::int64_t index = 0;
    bool is_of_failed_job = false;
    std::string writer_rank;      ///< The rank that began it last.
    std::vector<LastOpen> given;  ///< By reader.
    wire::WriteId freed = 0;  ///< The newest version, if that was freed while it was at its path.
    HETSTAGE_FIELDS(name, next, closes, newest, opened, task, iteration, index, is_of_failed_job,
                    writer_rank, given, freed)

    std::set<FileId> versions;
  };
  /// How far a rank has come as a writer.
  struct WriterRank {
    std::string key;
    std::int64_t files = 0;
    FileId last = 0;
    bool has_several = false;  ///< It has written more than one name.
    HETSTAGE_FIELDS(key, files, last, has_several)
  };
  struct ReaderTotals {
    bool opened_any = false;
    std::int64_t skipped = 0;
    std::int64_t reached = 0;
    HETSTAGE_FIELDS(opened_any, skipped, reached)
  };
  /// What is stored of it, apart from its names and versions.
  struct State {
    FileId last_id = 0;
    std::int64_t closes = 0;
    std::int64_t bytes = 0;
    std::vector<ReaderTotals> reader_totals;  ///< By reader.
    HETSTAGE_FIELDS(last_id, closes, bytes, reader_totals)
  };

  /// The versions that have one name in staging.
  struct Key {
    std::string path;  ///< At which they were written.
    std::set<FileId> versions;
  };

  /// An ordinary file that has been taken for an input, as the writers seemed to have passed it by.
  struct Input {
    std::string path;
    wire::WriteId id = 0;  ///< Of what was at the path.
    wire::FolderId site;
  };
  /// A file has left this path.
  struct Removal {
    std::string path;
    std::int64_t time_ns = 0;
    std::string writer;  ///< Its process.
  };

  /// The tasks of `plan` have their qualified names, and its readers list all their ranks.
  FileStream(std::string run, wire::FilePlan plan, const TaskTable& task_table, bool is_persistent);

  const std::string run;
  const wire::FilePlan plan;
  State state;
  std::map<std::string, Name> names;
  std::map<std::string, WriterRank> writer_ranks;
  std::map<FileId, FileVersion> versions;
  std::map<std::string, Key> keys;
  bool is_over = false;  ///< Its run has ended.
  /// The versions that have yet to be journaled, and freed if they are not needed.
  std::set<FileId> dirty;
  std::set<FileId> closing;
  // These are not stored:
  std::map<std::pair<std::string, std::size_t>, Input> inputs;  ///< By name and reader.
  bool has_replaced_old_files = false;  ///< A writer has begun a name that had an ordinary file.
  std::deque<Removal> removals;         ///< The most recent, under `exec`.
  std::set<FileId> with_lost_flushes;   ///< The versions that were followed at a crash.

  bool is_declared() const { return !plan.name.empty(); }
  /// For an absolute path.
  bool matches(const std::string& path) const;
  std::string name_of(const std::string& path) const;
  std::string path_of(const std::string& name) const {
    return name.starts_with('/') ? name : plan.root + name;
  }
  /// FILE, if the variable is `FILE/PATH`.
  std::optional<std::string> file_of(const std::string& variable) const;
  bool has_wildcard() const { return plan.glob.find_first_of("*?[") != std::string::npos; }
  bool is_written_by(const std::string& task) const;
  /// Its place among the plan's readers.
  std::optional<std::size_t> reader(const ClientId& client) const;

  FileVersion* find(const wire::StepName& version);
  /// By the id of its write, or of what is at its path.
  FileVersion* find(wire::WriteId id);
  /// The version that is begun and not closed; and the newest that is closed.
  FileVersion* pending(const std::string& name);
  FileVersion* newest(const std::string& name);
  FileVersion* open_in(const std::string& process, const std::string& name);
  /// A version that has this step of a variable, and that the rank has not given up.
  FileVersion* with_part(const wire::StepName& part, const std::string& name,
                         const ClientId& client);
  /// The same for the next step that a version has written of all these variables.
  FileVersion* with_steps(const wire::NextStep& next, const std::string& name,
                          const ClientId& client);
  /// The last version that has changed this file and is open to SWMR readers, or else itself.
  FileVersion& newest_change_of(FileVersion& version);
  /// Whether a reader has open this version, or one from which it has been changed.
  bool is_lineage_open(const FileVersion& version);
  /// The version for which a placeholder is to stand, if any.
  FileVersion* with_placeholder(const std::string& name);
  /// Whether the name has been written once, by a rank that also writes others.
  bool is_of_series(const std::string& name) const;

  /// `given` needs its name, path, write, writer and `metadata`; and for a change, `before`.
  FileVersion& begin(FileVersion given);
  /// Its writer has flushed it, and has left this at its path.
  void publish(FileVersion& version, const wire::PathState& at_path);
  void finish(FileVersion& version);
  void move(FileVersion& version, const std::string& path);
  /// It has been removed from its path, or written over.
  void remove(FileVersion& version, bool is_copied = false);
  /// A copy has turned up, and takes the place of the removed placeholder.
  void restore(FileVersion& version);
  void erase(FileId id);
  void note_removal(Removal removal);
  /// Whether a file has left the path since that time, and its writer has ended.
  bool is_removed_for_good(const std::string& path, std::int64_t since_ns) const;
  /// Rebuilds the lookup tables and the cursors from the stored records.
  void rebuild_indexes();

  /// The version of this name that the rank has yet to read; and the one that it has read and
  /// holds.
  FileVersion* next_for(std::size_t reader, int rank, const std::string& name);
  FileVersion* held_by(std::size_t reader, int rank, const std::string& name);
  /// Whether its writer is more than a full queue of other files ahead of the rank, and so is
  /// unlikely to write this name again.
  bool has_writer_moved_on(std::size_t reader, int rank, const FileVersion& version) const;
  /// Whether a rank of the task is as far ahead of the reader, and has come upon no file of an
  /// earlier run. An ordinary file that the reader waits for is then unlikely to be written.
  bool has_passed_inputs(std::size_t reader, const std::string& task) const;
  /// The rank moves on to this version.
  void open(std::size_t reader, int rank, FileVersion& version);
  /// Releases what the readers have read and closed. Returns whether there was any such.
  bool release_closed();
  void end_rank(const ClientId& client);
  /// The task is going to start over. Returns the names that its failed job has written.
  std::vector<std::string> rewind(const Task& task);

  /// The running readers whose queue has no room for the rank's next file.
  std::vector<std::string> full_queues(const ClientId& writer) const;
  bool holds(std::size_t reader, const FileVersion& version) const;
  /// Whether some rank of the reader that may still do so has yet to open it.
  bool awaits(std::size_t reader, const FileVersion& version) const;
  bool is_held(const FileVersion& version) const;
  /// Whether it must be written to disk when the run ends: a disk would have it, and no reader has
  /// opened or skipped it; or it is kept for a copy.
  bool is_unread_output(const FileVersion& version) const;
  bool is_needed(const FileVersion& version) const;
  /// Whether a reader goes on to later files, and holds ever more earlier ones.
  bool piles_up(std::size_t reader) const;

 private:
  /// Where the ranks of one reader stand.
  struct Cursors {
    /// Each writing rank's files are a sequence like a variable's steps. It has the live ranks that
    /// have opened one of them.
    std::map<std::string, Reader> by_writer_rank;
    /// By rank, the versions that it holds, in the order of its opens.
    std::map<int, std::deque<FileId>> recent;
  };

  /// The oldest of the name's versions for which `is_wanted` returns true.
  template <class Predicate>
  FileVersion* first_of(const std::string& name, const Predicate& is_wanted) {
    const auto known = names.find(name);
    if (known == names.end()) return nullptr;
    for (const FileId id : known->second.versions) {
      if (is_wanted(versions.at(id))) return &versions.at(id);
    }
    return nullptr;
  }

  Name& entry_for(const std::string& name);
  void index(const FileVersion& version);
  void leave_name(const FileVersion& version);
  void set_gone(FileVersion& version, bool is_gone);
  /// Makes it the newest of its name.
  void make_newest(FileVersion& version);
  /// Skips this writing rank's oldest files for the lossy readers whose queue is full.
  void drop_oldest(const std::string& writer_rank);
  bool may_get(const FileVersion& version, const ClientId& client) const;
  bool may_read(std::size_t reader, int rank) const;
  void release(std::size_t reader, int rank, FileVersion& version);
  void skip(std::size_t reader, FileVersion& version);
  void advance_cursor(std::size_t reader, int rank, const FileVersion& version);
  void slide_window(std::size_t reader, int rank, FileId opened);
  /// The reader's position in this writing rank's files, or 0.
  FileId reached(std::size_t reader, const std::string& writer_rank) const;
  /// This writing rank's versions that the reader wants and has not reached, oldest first.
  std::vector<FileId> backlog(std::size_t reader, const std::string& writer_rank) const;

  const TaskTable& task_table_;
  bool is_persistent_;
  bool has_repeats_ = false;
  /// By the id of its write, and of what is at its path.
  std::map<wire::WriteId, FileId> ids_;
  std::vector<Cursors> cursors_;  ///< By reader.
};

}  // namespace hetstage::server
