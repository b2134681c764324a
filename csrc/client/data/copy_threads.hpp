#pragma once

#include <cstdint>

namespace hetstage::client {

/// How many threads the caller should use for a copy of this size: up to HETSTAGE_THREADS, and the
/// CPUs that it may run on. Only a process's main thread gets more than one. Any other, such as
/// that of an asynchronous call, already shares the CPUs with the program's own work.
///
/// Throws Error if the variable is no positive number.
unsigned copy_threads(std::int64_t size_bytes);

}  // namespace hetstage::client
