#include "guard/guard.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "guard/program.hpp"

namespace hetstage::guard {
namespace {

using namespace std::chrono_literals;

/// For what a program leaves behind to end by itself, as `tee` does in `exec > >(tee log)`.
constexpr auto linger_time = 1s;
/// From SIGTERM to SIGKILL.
constexpr auto term_time = 2s;
/// Below mpiexec are other guards, which need their own time.
constexpr auto job_term_time = term_time + 1s;

}  // namespace

Descriptor take_signals() {
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, no status would be kept.
  sigset_t taken;
  ::sigemptyset(&taken);
  // SIGIO says that a lease is wanted. A scheduler sends its warnings to every process of a job, so
  // the program has those already.
  for (const int number : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGIO, SIGUSR1, SIGUSR2}) {
    ::sigaddset(&taken, number);
  }
  ::sigprocmask(SIG_BLOCK, &taken, nullptr);
  return Descriptor(checked(::signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd"));
}

Guard::Guard(Link link, Role role, Fields spec, Descriptor signals, Descriptor parent_pipe)
    : link_(std::move(link)),
      role_(role),
      spec_(std::move(spec)),
      signals_(std::move(signals)),
      parent_pipe_(std::move(parent_pipe)),
      notices_(std::stoi(spec_.one("ranks"))) {}

bool Guard::run() {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  {
    Cleanup cleanup;
    try {
      start(cleanup);
      wait_for_program();
    } catch (const std::exception& error) {
      report(Fields().add("error", error.what()));
    }
    end_descendants();
  }
  // The launcher, not mpiexec, decides when the other ranks stop.
  if (role_ == Role::rank && !has_succeeded()) wait([&] { return !ended_by_.empty(); });
  return has_succeeded();
}

void Guard::start(Cleanup& cleanup) {
  for (const std::string& name : spec_.all("scratch")) {
    spec_.add("default", name + "=" + cleanup.scratch());
  }
  if (role_ != Role::mpiexec) {
    // A path, since wrappers may close the descriptors that they inherit.
    spec_.add("env", "HETSTAGE_NOTICES=/proc/" + std::to_string(::getpid()) + "/fd/" +
                         std::to_string(notice_pipe_.writing.get()));
  }
  Pipe output;
  program_ = start_program(spec_, output.writing.get());
  output_ = std::move(output.reading);
  has_children_ = true;
  link_.send(Kind::started, Fields().add("pid", std::to_string(program_)).bytes());
  on_messages();  // Those that arrived with the spec.
}

void Guard::wait_for_program() {
  const auto has_exited = [&] { return status_.has_value(); };
  wait([&] { return has_exited() || !ended_by_.empty(); });
  // Its ranks are being stopped too.
  if (role_ == Role::mpiexec) wait(has_exited, Clock::now() + job_term_time);
  const bool was_ended = !has_exited();
  if (was_ended) end_descendants();
  poll_once(Clock::now());
  if (status_ == 0 && !was_ended) notices_.on_success(program_);
  if (const auto& failure = notices_.failure()) report(failure->result);
  report(was_ended ? Fields().add("ended_by", ended_by_)
                   : Fields().add("status", std::to_string(*status_)));
  // Below mpiexec, the guards of its ranks end those, and say why.
  wait([&] { return !has_children_; },
       Clock::now() + (role_ == Role::mpiexec ? job_term_time : linger_time));
  if (has_children_ && role_ != Role::mpiexec && has_succeeded()) {
    link_.send(Kind::output,
               "[hetstage] the processes that the program has left running are ended\n");
  }
}

void Guard::end_descendants() {
  // MPICH's MPI_Abort returns, and counts on SIGKILL.
  int number = ended_by_ == "mpiexec" ? SIGKILL : SIGTERM;
  std::chrono::milliseconds time = role_ == Role::mpiexec ? job_term_time : term_time;
  for (; has_children_; number = SIGKILL, time = 100ms) {
    for (const pid_t pid : descendants()) ::kill(pid, number);
    wait([&] { return !has_children_; }, Clock::now() + time);
  }
  poll_once(Clock::now());
}

void Guard::report(const Fields& result) {
  if (!std::exchange(has_reported_, true)) link_.send(Kind::result, result.bytes());
}

void Guard::end(const char* asker) {
  if (ended_by_.empty()) ended_by_ = asker;
}

void Guard::wait(const std::function<bool()>& is_over, Deadline deadline) {
  while (!is_over() && Clock::now() < deadline) poll_once(deadline);
}

void Guard::poll_once(Deadline deadline) {
  pollfd events[]{{output_.get(), POLLIN},
                  {notice_pipe_.reading.get(), POLLIN},
                  {signals_.get(), POLLIN},
                  {is_linked_ ? link_.fd() : -1, POLLIN},
                  {parent_pipe_.get(), POLLIN}};
  ::poll(events, std::size(events), timeout_ms(std::min(deadline, link_.heartbeat())));
  const auto& [output, notices, signals, link, parent_pipe] = events;
  if (output.revents) {
    const std::string bytes = read_some(output_.get());
    bytes.empty() ? void(output_ = {}) : link_.send(Kind::output, bytes);
  }
  if (notices.revents) on_notices();
  if (signals.revents) on_signals();
  if (link.revents) {
    is_linked_ = link_.receive();
    is_linked_ ? on_messages() : end("launcher");
  }
  if (parent_pipe.revents) {
    parent_pipe_ = {};
    end("mpiexec");
  }
}

void Guard::on_signals() {
  for (signalfd_siginfo signal; ::read(signals_.get(), &signal, sizeof signal) > 0;) {
    const int number = signal.ssi_signo;
    if (number == SIGTERM || number == SIGINT || number == SIGHUP) end("signal");
  }
  pid_t child = 0;
  for (int how = 0; (child = ::waitpid(-1, &how, WNOHANG)) > 0;) {
    if (child == program_) status_ = WIFEXITED(how) ? WEXITSTATUS(how) : -WTERMSIG(how);
  }
  has_children_ = child == 0;
}

void Guard::on_messages() {
  while (const auto message = link_.next()) {
    if (message->kind == Kind::signal && program_ && !status_) {
      ::killpg(program_, std::stoi(message->fields.one("number")));
    }
  }
}

void Guard::on_notices() {
  notices_.read(read_some(notice_pipe_.reading.get()));
  const auto& failure = notices_.failure();
  if (!failure) return;
  // A debugger outlives its program's abort, and its user is not done.
  if (failure->cause == Notices::Failure::abort && !spec_.one("terminal").empty()) return;
  report(failure->result);
  // Every rank has a world of size 1, and would write results as if it were the whole job.
  if (failure->cause == Notices::Failure::split_world) {
    for (const pid_t pid : descendants()) ::kill(pid, SIGKILL);
  }
}

}  // namespace hetstage::guard
