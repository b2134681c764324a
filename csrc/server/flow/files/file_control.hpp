#pragma once

#include "server/flow/files/file_choice.hpp"

namespace hetstage::server {

/// Follows the opens and closes of staged files, frees their steps, and keeps the hosts'
/// placeholders up to date. Any call may arrive twice, if the service was replaced before it had
/// answered.
class FileControl {
 public:
  explicit FileControl(FlowState& flow) : flow_(flow) {}

  void handle(const From<wire::FileCall>& request);
  void handle(const From<wire::WatchFiles>& request);
  void handle(const From<wire::ReviewFiles>& request);
  void handle(const FileMoved& notice);
  void handle(const RequestCancelled& notice);

  /// The task's job has ended. With `starts_over`, it has failed and is restarted.
  void task_changed(const Task& task, bool starts_over = false);
  void rank_ended(const Task& task, const ClientId& client);
  /// A client from outside has gone.
  void process_left(const std::string& process);
  void end_run(const std::string& run);

  /// For a task's get or `info` of `FILE/PATH`, which counts as an open of the file. Returns false
  /// while it has to wait, and throws Error if that version will never come.
  bool admit_read(OpenRead& read);
  /// For its `steps`. Returns false if the variables are no file's. With no offer, it has to wait.
  bool offer(OpenRead& read, const wire::NextStep& next, std::optional<wire::StepOffer>& offer);
  /// The same for the steps that flushes have made.
  bool offer_flush(OpenRead& read, const wire::NextStep& next,
                   std::optional<wire::StepOffer>& offer);
  /// Gives a get or an `info` its snapshot, if its step is a flush's.
  bool find_snapshot(OpenRead& read);
  /// Ends the open that `admit_read` has made.
  void end_read(const OpenRead& read);

  /// Answers the waiting calls that can go on, and frees what is no longer needed.
  void wake_calls();
  bool has_changes() const { return has_changes_; }
  /// Frees the files that stay only in case they are opened again.
  void release_closed_files();
  /// In the status, replaces the variables of a pattern's files by one entry for the pattern.
  void report(const std::string& run, wire::Status& status);

 private:
  /// The process of an open that lasts for one get.
  static constexpr const char* by_get = "get";

  struct Watcher {
    std::string run;
    std::optional<RequestKey> key;
    bool is_ready = false;
    /// The changed names that it has yet to be told of, and those that it has yet to confirm.
    std::set<std::pair<FileStream*, std::string>> unsent, sent;
  };

  /// Each returns whether the call has been answered, and throws Error if it fails.
  bool try_answer(RequestKey key, OpenFileCall& call);
  bool open(RequestKey key, OpenFileCall& call);
  bool begin(RequestKey key, OpenFileCall& call);
  bool end(RequestKey key, OpenFileCall& call);
  bool flush(RequestKey key, OpenFileCall& call);
  bool import_v1(RequestKey key, OpenFileCall& call);

  // Flushes:
  void apply_changes(FileStream& stream, FileVersion& version, const wire::FileChanges& changes);
  void add_steps(FileStream& stream, FileVersion& version,
                 const std::vector<wire::FlushedDataset>& datasets);
  /// Why the writer may not go on yet.
  std::optional<FileWait> await_followers(FileVersion& version, const ClientId& writer);
  /// Forgets the followers that have ended, and the steps that nobody is going to ask for.
  void trim_flushes();
  /// Frees the blocks of freed steps that no snapshot has any more.
  void free_lingering_steps();

  /// Learns from a call where a file is now: it reports a rename, or has found a removed file's
  /// copy.
  void track_path(const wire::FileCall& call, const std::string& run);
  void move(FileStream& stream, FileVersion& version, const std::string& path);
  /// Finds the stream and the name that a call is about. Returns false if there is none.
  bool find_stream(OpenFileCall& call, const std::string& run);
  /// The name in staging and the step of a new version.
  wire::StepName choose_key(const OpenFileCall& call, const FileVersion* before);
  void publish(FileStream& stream, FileVersion& version, const wire::PathState& at_path);
  /// The version is closed once all hosts have its placeholder.
  void begin_closing(FileStream& stream, FileVersion& version);
  /// Its writer has failed. What it has flushed stays.
  void abort_write(FileStream& stream, FileVersion& version);
  /// What its writer has put so far.
  std::vector<wire::StepName> steps_put(const FileStream& stream, const FileVersion& version) const;
  /// Sets the steps that the version refers to. A step to which no version refers is freed.
  void set_referenced_steps(const FileStream& stream, FileVersion& version,
                            std::vector<wire::StepName> parts);
  /// The newest steps of the variables `FILE/PATH`, if a program has put them without HDF5.
  std::vector<wire::StepName> variables_as_file(const OpenFileCall& call) const;
  bool has_steps(const std::string& label) const;

  void add_open(FileStream& stream, FileVersion& version, const FileVersion::Open& by);
  void notify_watchers(FileStream& stream, const std::string& name);
  bool have_watchers_confirmed(FileStream& stream, const std::string& name) const;
  void answer_watchers();
  void version_variables(FileStream& stream);
  /// Closes and frees what it can. Returns whether any version has changed.
  bool close_and_free(FileStream& stream);
  void free(FileStream& stream, FileVersion& version);
  Variable* variable(const FileStream& stream, const std::string& name);
  FileStream* stream_of(const OpenRead& read, std::string& name);

  FlowState& flow_;
  std::map<std::string, Watcher> watchers_;  ///< By process.
  /// By run, how many versions refer to each step. A change shares the steps that it does not
  /// overwrite.
  std::map<std::string, std::map<wire::StepName, int>> reference_counts_;
  std::set<std::pair<FileStream*, FileId>> flushed_;  ///< The versions that have `flushes`.
  bool has_changes_ = false;
  bool tasks_changed_ = false;
};

}  // namespace hetstage::server
