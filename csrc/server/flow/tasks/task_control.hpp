#pragma once

#include "server/flow/files/file_control.hpp"
#include "server/flow/streams/transaction_control.hpp"

namespace hetstage::server {

/// Follows who comes and goes: clients, runs, and the jobs of their tasks. A client may send any of
/// these requests twice, if the service was replaced before its answer came.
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

  /// Carries out the pauses whose jobs have nothing under way any more.
  void complete_pauses();

  std::int64_t clients() const { return std::ssize(joined_); }

  /// Ends the outside ranks that an earlier service knew, and that have not come to this one.
  /// Without a `failure`, their streams end well, unless that would pass a part for a whole.
  void give_up_absent(const std::string& failure);
  /// The tasks of the earlier service.
  std::set<std::string> expected;

 private:
  struct Pause {
    std::string task;
    bool failed = false;
  };

  void declare(Run& run, wire::VariablePlan plan);
  void resume(Run& run, const wire::Declare& plans);
  /// The task of the requester's run that has this name there.
  Task& task_of(const ClientId& launcher, const std::string& name);

  /// Returns whether any rank of the task has an open request.
  bool abort_requests(const Task& task, std::optional<int> rank, const std::string& cause);
  bool has_work_under_way(const Task& task) const;
  void end_rank(Task& task, const ClientId& client, const std::string& failure);
  /// Brings all its ranks back. With `discard`, without what they have left incomplete.
  void rewind(Task& task, bool discard);
  void end_iteration(Task& task);
  void end_reading(Task& task, Variable& variable, const ClientId& client, bool failed);
  void forget(Task& task);

  void lose_launcher(const std::string& run, const std::string& launcher);
  void end_run(const std::string& run);

  FlowState& flow_;
  FileControl& files_;
  TransactionControl& transactions_;
  std::set<SessionId> joined_;
  ByRequest<Pause> pauses_;
};

}  // namespace hetstage::server
