#pragma once

#include "server/flow/files/file_control.hpp"
#include "server/flow/streams/transaction_control.hpp"

namespace hetstage::server {

/// Tracks clients, runs and the jobs of their tasks as they begin and end. Any of these requests
/// may come twice, if the service crashed before it answered.
class TaskControl {
 public:
  TaskControl(FlowState& flow, FileControl& files, TransactionControl& transactions)
      : flow_(flow), files_(files), transactions_(transactions) {}

  void handle(const From<wire::Hello>& request);
  void handle(const From<wire::Declare>& request);
  void handle(const From<wire::TaskStarted>& request);
  void handle(const From<wire::TaskPaused>& request);
  void handle(const From<wire::RankEnded>& request);
  void handle(const From<wire::ForgetRun>& request);
  void handle(const ClientLeft& notice);
  void handle(const RequestCancelled& notice);

  /// Answers each TaskPaused whose job has no more requests under way.
  void complete_pauses();

  std::int64_t clients() const { return std::ssize(joined_); }

  /// After a restart, ends the outside ranks that have not reconnected. Without a `failure`, their
  /// streams end normally, unless that would complete an unclosed step.
  void give_up_absent(const std::string& failure);
  /// The outside tasks that were connected before the restart.
  std::set<std::string> expected;

 private:
  struct Pause {
    std::string task;
    bool failed = false;
    bool gives_up = false;
  };

  void declare(Run& run, wire::VariablePlan plan);
  void resume(Run& run, const wire::Declare& plans);
  /// The task of the requester's run that has this name there.
  Task& task_of(const ClientId& launcher, const std::string& name);

  /// Fails the open requests of one rank, or of all. Returns whether the task has any open request.
  bool abort_requests(const Task& task, std::optional<int> rank, const std::string& cause);
  bool has_work_under_way(const Task& task) const;
  void end_rank(Task& task, const ClientId& client, const std::string& failure);
  /// Revives all its ranks for a new job. With `discard`, drops their blocks of incomplete steps.
  void rewind(Task& task, bool discard);
  /// Like `rewind`, for a failed task that is not restarted.
  void give_up(Task& task);
  void end_iteration(Task& task);
  void end_reading(Task& task, Variable& variable, const ClientId& client, bool failed);
  void forget(Task& task);

  void lose_launcher(const std::string& run, const std::string& launcher);
  void end_run(const std::string& run);

  FlowState& flow_;
  FileControl& files_;
  TransactionControl& transactions_;
  /// Each session, and the task with whose job it ends: its own, or the one that it is a proxy for.
  std::map<SessionId, std::string> joined_;
  ByRequest<Pause> pauses_;
};

}  // namespace hetstage::server
