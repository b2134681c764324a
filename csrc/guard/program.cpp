#include "guard/program.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <stdexcept>

#include "guard/host.hpp"

namespace hetstage::guard {
namespace {

void set_environment(const Fields& spec) {
  for (const std::string how : {"default", "env", "prepend"}) {
    for (const std::string& setting : spec.all(how)) {
      const std::string name = setting.substr(0, setting.find('='));
      std::string value = setting.substr(name.size() + 1);
      const char* old = std::getenv(name.c_str());
      if (how == "prepend" && old && *old) value.append(":").append(old);
      ::setenv(name.c_str(), value.c_str(), how != "default");
    }
  }
}

void set_streams(const std::string& terminal, int output) {
  const char* path = terminal.empty() ? "/dev/null" : terminal.c_str();
  const int input = checked(::open(path, O_RDWR | O_CLOEXEC), path);
  if (!terminal.empty()) {
    checked(::ioctl(input, TIOCSCTTY, 0), path);
    output = input;
  }
  ::dup2(input, STDIN_FILENO);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(output, STDERR_FILENO);
}

/// Descriptors that the guard has inherited stay open: MPICH's ranks reach mpiexec by one.
void exec_program(const Fields& spec, int output) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::setsid();
  set_streams(spec.one("terminal"), output);
  set_environment(spec);
  const std::string folder = spec.one("cwd");
  checked(::chdir(folder.c_str()), folder.c_str());
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  for (const std::string& number : spec.all("ignore")) std::signal(std::stoi(number), SIG_IGN);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  std::vector<std::string> words = spec.all("arg");
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  checked(::execvp(argv[0], argv.data()), argv[0]);
}

}  // namespace

pid_t start_program(const Fields& spec, int output) {
  Pipe errors;
  const pid_t pid = checked(::fork(), "fork");
  if (pid == 0) {
    try {
      exec_program(spec, output);
    } catch (const std::exception& error) {
      ::dprintf(errors.writing.get(), "%s", error.what());
    }
    ::_exit(127);
  }
  errors.writing = {};
  const std::string error = read_some(errors.reading.get());
  if (!error.empty()) throw std::runtime_error(error);
  return pid;
}

}  // namespace hetstage::guard
