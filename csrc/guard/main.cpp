// Runs one rank, or one mpiexec or srun, for the launcher.
//
// Usage: hetstage-guard ADDRESS JOB ROLE [VARIABLE]...
//
// It connects to the launcher, sends the values of those environment variables, and is told what to
// start. When the launcher's side of the connection closes, to stop the job or because the launcher
// is dead, the guard ends every process below it and removes what MPI has left.

#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "guard/guard.hpp"

namespace hetstage::guard {
namespace {

/// Forks, and returns in the child a descriptor that reaches its end when the parent dies.
///
/// mpiexec ends a job with SIGKILL, after which a guard could not clean up. So the process that
/// mpiexec knows only waits for the guard, which goes on in a session of its own.
Descriptor detach_from_mpiexec() {
  Pipe lifeline;
  if (const pid_t guard = checked(::fork(), "fork")) {
    sigset_t warnings;
    ::sigemptyset(&warnings);
    for (const int number : {SIGUSR1, SIGUSR2}) ::sigaddset(&warnings, number);
    ::sigprocmask(SIG_SETMASK, &warnings, nullptr);
    int how = 0;
    ::waitpid(guard, &how, 0);
    ::_exit(how != 0);
  }
  ::setsid();
  return std::move(lifeline.reading);
}

std::optional<Link> connect_to_launcher(const std::string& address, Role role) {
  try {
    return Link(address);
  } catch (const std::exception& error) {
    if (role != Role::rank) return std::nullopt;  // Its launcher has gone.
    std::fprintf(stderr,
                 "%s cannot reach the launcher: %s. Every host must see the run's folder, and "
                 "reach the launcher's host by TCP.\n",
                 host_name().c_str(), error.what());
    return std::nullopt;
  }
}

bool guard(const std::vector<std::string>& arguments) {
  const std::string &address = arguments[0], &job = arguments[1], &role_name = arguments[2];
  const Role role = role_name == "rank"    ? Role::rank
                    : role_name == "alone" ? Role::alone
                                           : Role::mpiexec;
  Descriptor signals = take_signals();
  Descriptor parent_pipe = role == Role::rank ? detach_from_mpiexec() : Descriptor();
  Fields hello;
  hello.add("job", job).add("role", role_name).add("host", host_name());
  hello.add("cpus", std::to_string(cpu_count()));
  for (std::size_t i = 3; i < arguments.size(); ++i) {
    if (const char* value = std::getenv(arguments[i].c_str())) hello.add(arguments[i], value);
  }
  std::optional<Link> link = connect_to_launcher(address, role);
  const std::optional<Fields> spec = link ? link->handshake(hello) : std::nullopt;
  if (!spec) return false;
  return Guard(std::move(*link), role, *spec, std::move(signals), std::move(parent_pipe)).run();
}

}  // namespace
}  // namespace hetstage::guard

int main(int count, char** words) {
  try {
    if (count < 4) throw std::invalid_argument("this is for `hetstage run` to start.");
    return !hetstage::guard::guard({words + 1, words + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hetstage-guard: %s\n", error.what());
    return 1;
  }
}
