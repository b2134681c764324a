#include "client/data/copy_threads.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "base/text.hpp"

namespace hetstage::client {

unsigned copy_threads(std::int64_t size_bytes) {
  // Starting a thread takes about as long as copying one MiB.
  constexpr std::int64_t min_thread_bytes = 4 << 20;
  if (size_bytes < 2 * min_thread_bytes) return 1;
  const char* setting = std::getenv("HETSTAGE_THREADS");
  if (setting == nullptr || *setting == '\0') return 1;
  int threads = 0;
  if (*std::from_chars(setting, setting + std::strlen(setting), threads).ptr || threads < 1) {
    throw Error(ErrorCode::invalid, text("HETSTAGE_THREADS is ", in_quotes(setting),
                                         ". Set it to a number of threads, such as 4."));
  }
  if (::syscall(SYS_gettid) != ::getpid()) return 1;
  cpu_set_t cpus;
  if (::sched_getaffinity(0, sizeof cpus, &cpus) == 0)
    threads = std::min(threads, CPU_COUNT(&cpus));
  return std::min<std::int64_t>(threads, size_bytes / min_thread_bytes);
}

}  // namespace hetstage::client
