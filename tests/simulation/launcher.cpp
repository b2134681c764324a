#include "launcher.hpp"

#include "printing.hpp"

namespace hetstage::simulation {

Launcher::Launcher(const Setting& setting, Spawn spawn)
    : setting_(setting),
      world_(setting.world),
      scenario_(setting.scenario),
      client_(world_, setting.cluster, 0, setting.hello_to_run()),
      jobs_(scenario_.tasks.size()),
      spawn_(std::move(spawn)) {}

void Launcher::run() {
  client_.open([this] { scenario_.has_workflow ? declare() : start_jobs(); });
  world_.run();
  setting_.cluster.end_crashes();
  History& history = setting_.history;
  history.has_crashed = setting_.cluster.has_crashed();
  history.status = status(client_);
  for (const Job& job : jobs_) history.hangs = history.hangs || job.state < Job::State::done;
}

void Launcher::clean_up() {
  is_failing_ = true;
  for (const auto& program : programs_) program->kill();
  world_.run();
  client_.close("", [this](bool) { client_.kill(); });
  Client visitor(world_, setting_.cluster, 0, setting_.hello());
  visitor.open([] {});
  world_.run();
  if (!setting_.run().empty()) ask(visitor, wire::ForgetRun{setting_.run()});
  for (const Variable& variable : scenario_.variables)
    ask(visitor, wire::Delete{variable.plan.name});
  const wire::Status left = status(visitor);
  const wire::Stats& stats = left.stats;
  if (stats.peak_spilled_bytes > 0) world_.count("histories that spill");
  const bool holds_steps = std::ranges::any_of(left.variables, &wire::VariableStatus::steps_held);
  if (holds_steps || !left.waits.empty() || left.clients != 1 || stats.resident_bytes ||
      stats.replica_bytes || stats.spilled_bytes || stats.transit_bytes) {
    throw Violation("something is left at the end: " + show(left));
  }
}

void Launcher::declare() {
  wire::Declare plans;
  for (const Task& task : scenario_.tasks) {
    if (!task.outside) plans.tasks.push_back(task.plan);
  }
  for (const Variable& variable : scenario_.variables) plans.variables.push_back(variable.plan);
  plans.files = scenario_.files;
  tell(std::move(plans), [this] { start_jobs(); });
}

void Launcher::start_jobs() {
  for (int task = 0; task < std::ssize(jobs_); ++task) {
    if (jobs_[task].state != Job::State::waiting) continue;
    if (is_failing_) {
      give_up(task);
    } else if (can_start(task)) {
      start(task);
    }
  }
}

bool Launcher::can_start(int task) const {
  const wire::TaskPlan& plan = scenario_.tasks[task].plan;
  for (int other = 0; other < std::ssize(jobs_); ++other) {
    const wire::TaskPlan& theirs = scenario_.tasks[other].plan;
    if (jobs_[other].state == Job::State::done) continue;
    // One at a time, which keeps its place while it restarts.
    const bool has_begun = jobs_[other].state == Job::State::running || jobs_[other].attempt > 0;
    if (!plan.seat_group.empty() && theirs.seat_group == plan.seat_group && other != task &&
        has_begun)
      return false;
    if (std::ranges::count(plan.after, theirs.name) > 0) return false;
    const bool is_earlier =
        std::pair(jobs_[other].iteration, other) < std::pair(jobs_[task].iteration, task);
    if (!plan.loop.empty() && theirs.loop == plan.loop && is_earlier) return false;
  }
  return true;
}

void Launcher::start(int index) {
  const Task& task = scenario_.tasks[index];
  Job& job = jobs_[index];
  job = {Job::State::running, job.iteration, job.attempt};
  setting_.history.attempts[index] = job.attempt;
  if (task.outside) return spawn(index);
  // A job takes longer to start than the last words of the one before take to arrive.
  const Time launch = job.attempt > 0 ? 5 * Cluster::longest_delay : 0;
  tell(wire::TaskStarted{task.name(), job.iteration + 1 == task.iterations, job.iteration},
       [=, this] { world_.after(launch, [=, this] { spawn(index); }); });
}

void Launcher::spawn(int index) {
  const Task& task = scenario_.tasks[index];
  Job& job = jobs_[index];
  for (int rank = 0; rank < task.plan.ranks; ++rank) {
    const auto on_exit = [=, this](bool failed) {
      world_.after(setting_.cluster.delay(), [=, this] { rank_ended(index, rank, failed); });
    };
    programs_.push_back(spawn_({index, rank, job.iteration, job.attempt}, on_exit));
    job.ranks.push_back(programs_.back().get());
  }
  Random& random = world_.random;
  if (!random.percent(scenario_.mishaps.deaths / (will_rewind(index) ? 1 : 6))) return;
  Program& victim = *job.ranks[random.between(0, task.plan.ranks - 1)];
  victim.doom(random.between(0, 2 * scenario_.steps / task.iterations));
}

void Launcher::rank_ended(int index, int rank, bool failed) {
  const Task& task = scenario_.tasks[index];
  Job& job = jobs_[index];
  ++job.exited;
  const bool is_last = job.exited == task.plan.ranks;
  if (task.outside) {
    job.has_failed = job.has_failed || failed;
  } else if (failed) {
    if (!will_rewind(index)) tell(wire::RankEnded{task.name(), rank, "has failed"});
    if (!std::exchange(job.has_failed, true)) {
      for (Program* other : job.ranks)
        world_.after(3 * setting_.cluster.delay(), [other] { other->kill(); });
    }
  } else if (job.iteration + 1 < task.iterations) {
  } else if (is_last && !job.has_failed && (will_rewind(index) || scenario_.service.persistent)) {
    job.withheld = rank;
  } else {
    tell(wire::RankEnded{task.name(), rank});
  }
  if (is_last) job_ended(index);
}

void Launcher::job_ended(int index) {
  const Task& task = scenario_.tasks[index];
  Job& job = jobs_[index];
  if (job.has_failed && !will_rewind(index)) {
    give_up(index);
  } else if (job.has_failed && !will_restart(index)) {
    world_.count("tolerated failures");
    // To the model, this is a restart whose job ends at once.
    setting_.history.attempts[index] = job.attempt + 1;
    setting_.history.tolerated_tasks.insert(index);
    tell(wire::TaskPaused{task.name(), true, true});
    for (int rank = 0; rank < task.plan.ranks; ++rank) tell(wire::RankEnded{task.name(), rank});
    job.state = Job::State::done;
  } else if (job.has_failed || job.iteration + 1 < task.iterations) {
    world_.count(job.has_failed ? "restarts" : "further iterations");
    tell(wire::TaskPaused{task.name(), job.has_failed});
    job.state = Job::State::waiting;
    job.iteration += !job.has_failed;
    job.attempt = job.has_failed ? job.attempt + 1 : 0;
  } else {
    if (job.withheld) tell(wire::RankEnded{task.name(), *job.withheld});
    job.state = Job::State::done;
  }
  start_jobs();
}

void Launcher::give_up(int index) {
  const Task& task = scenario_.tasks[index];
  jobs_[index].state = Job::State::failed;
  setting_.history.failed_tasks.insert(index);
  if (task.outside) return;
  is_failing_ = true;
  for (int rank = 0; rank < task.plan.ranks; ++rank)
    tell(wire::RankEnded{task.name(), rank, "was stopped"});
}

bool Launcher::will_restart(int task) const {
  return !is_failing_ && jobs_[task].attempt < scenario_.tasks[task].restarts;
}

bool Launcher::will_rewind(int task) const {
  return will_restart(task) || (!is_failing_ && scenario_.tasks[task].may_fail);
}

void Launcher::tell(wire::Request request, std::function<void()> done) {
  untold_.emplace_back(std::move(request), std::move(done));
  if (untold_.size() == 1) tell_next();
}

void Launcher::tell_next() {
  if (world_.prints) world_.note("launcher: ", show(untold_.front().first));
  client_.ask(untold_.front().first, {}, [this](const Client::Result& result) {
    if (!std::holds_alternative<wire::Done>(result.reply))
      throw Violation(text(show(untold_.front().first), " gives ", show(result.reply)));
    untold_.front().second();
    untold_.pop_front();
    if (!untold_.empty()) tell_next();
  });
}

wire::Reply Launcher::ask(Client& client, wire::Request request) {
  std::optional<wire::Reply> reply;
  client.ask(request, {}, [&](const Client::Result& result) { reply = result.reply; });
  world_.run();
  if (!reply) throw Violation(show(request) + " gets no answer");
  return *reply;
}

wire::Status Launcher::status(Client& client) {
  return std::get<wire::Status>(ask(client, wire::GetStatus{}));
}

}  // namespace hetstage::simulation
