#include "storage/paging/termination.hpp"

#include <future>

#include "storage/paging/basics.hpp"
#include "storage/paging/futex.hpp"

namespace hetstage::paging {
namespace {

/// Without a limit, a put could wait for room for ever, and a pool for its worker.
constexpr std::chrono::minutes termination_timeout(5);

Futex terminated = 0;
bool awaits_termination = false;

void note_termination(int) {
  const int error = errno;
  terminated = 1;
  wake_all(&terminated);
  errno = error;
}

bool handles_termination(void (*handler)(int)) {
  struct sigaction now{};
  return ::sigaction(SIGTERM, nullptr, &now) == 0 && now.sa_handler == handler;
}

}  // namespace

void before_termination(void (*last_work)()) {
  if (awaits_termination || !handles_termination(SIG_DFL)) return;
  signal_free_thread([last_work] {
    while (!terminated) sleep_while(terminated, 0);
    const auto work = std::async(std::launch::async, last_work);
    if (work.wait_for(termination_timeout) == std::future_status::timeout) {
      print_warning(
          "the process was told to end, and cannot write its maps. Their last changes are lost.");
    }
    ::signal(SIGTERM, SIG_DFL);
    sigset_t only;
    ::sigemptyset(&only);
    ::sigaddset(&only, SIGTERM);
    ::pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
    ::raise(SIGTERM);
  }).detach();
  awaits_termination = true;
  struct sigaction ours{};
  ours.sa_handler = note_termination;
  ours.sa_flags = SA_RESTART;
  ::sigaction(SIGTERM, &ours, nullptr);
}

void forget_termination() {
  if (!std::exchange(awaits_termination, false)) return;
  terminated = 0;
  if (handles_termination(note_termination)) ::signal(SIGTERM, SIG_DFL);
}

}  // namespace hetstage::paging
