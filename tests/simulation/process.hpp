#pragma once

#include "program.hpp"

namespace hetstage::simulation {

/// Puts and gets steps. It makes its task's calls one after another, and records them.
class Process final : public Program {
 public:
  /// `window` is the steps that the rank has been offered, and outlasts it as in a checkpoint.
  Process(const Setting& setting, Actor actor, std::set<Step>& window, OnExit on_exit);

  void doom(int call) override { calls_to_live_ = call; }
  void kill() override { exit(true); }

 private:
  void plan_job();
  Calls reading_of(const std::vector<int>& variables, Step step, bool was_offered);
  /// Makes these the next calls.
  void insert(const Calls& calls) { calls_.insert(calls_.begin(), calls.begin(), calls.end()); }
  void proceed();
  /// Only asynchronous puts overtake each other.
  bool must_await_async();

  void make(const Put& call);
  void make(EndStep call);
  void make(const Finish& call);
  void make(const Get& call);
  void make(const Info& call);
  void make(const Release& call);
  void make(const Next& call);
  void make(const Arrive& call);
  void make(const Latest& call);
  void make(const Exit& call);

  Record& begin(Call call);
  /// Gives the call a time limit, or none.
  Client::Timeout limit(Record& record);
  bool takes_routes() const { return !task_.outside && !scenario_.service.persistent; }
  wire::WaitMode wait_mode(const Record& record) const;
  Box box_to_get(int variable, int whole_percent);
  /// Records the end of a call, and lets the program go on.
  Client::Done end(Record& record);
  void ask_for_arrivals(const std::vector<Record*>& records, Client::Timeout timeout);
  void end_arrivals(const std::vector<Record*>& records, const Client::Result& result);
  /// What the program does about a call's result.
  void react(const Record& record);
  void exit(bool failed);

  const std::string& name_of(int variable) const { return scenario_.variables[variable].plan.name; }
  std::vector<std::string> names_of(const std::vector<int>& variables) const;

  const Setting setting_;
  World& world_;
  const Scenario& scenario_;
  Cluster& cluster_;
  History& history_;
  const Actor actor_;
  const Task& task_;
  std::set<Step>& window_;
  OnExit on_exit_;
  Client client_;

  std::deque<Call> calls_;
  int async_puts_ = 0;  ///< Under way.
  bool awaits_async_ = false;
  int timeouts_left_ = 4;
  int holes_ = 0;
  std::map<int, Box> usual_boxes_;     ///< By variable.
  std::map<int, Step> last_arrivals_;  ///< By variable.
  std::vector<wire::Arrival> held_arrivals_;
  bool has_sent_streams_ = false;
  std::optional<int> calls_to_live_;
  wire::TransactionId transaction_ = 0;
  std::vector<Record*> transaction_puts_;
  bool transaction_failed_ = false;
};

}  // namespace hetstage::simulation
