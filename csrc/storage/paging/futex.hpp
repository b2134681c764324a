#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>
#include <ctime>

namespace hetstage::paging {

/// Unlike std::atomic's own waits, these work between processes and in signal handlers.
using Futex = std::atomic<std::uint32_t>;

inline void sleep_while(const Futex& word, std::uint32_t value, const timespec* at_most = nullptr) {
  ::syscall(SYS_futex, &word, FUTEX_WAIT, value, at_most);
}

inline void wake_all(const Futex* word) { ::syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX); }

}  // namespace hetstage::paging
