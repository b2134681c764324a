#pragma once

#include <future>
#include <vector>

namespace hetstage::kernels {

/// Calls `run(piece)` for each piece at the same time: the first on this thread, the others on new.
template <class Run>
void run_on_threads(unsigned pieces, const Run& run) {
  std::vector<std::future<void>> others;
  for (unsigned piece = 1; piece < pieces; ++piece) {
    // A piece for which no thread can be started runs in `get`.
    others.push_back(
        std::async(std::launch::async | std::launch::deferred, [&run, piece] { run(piece); }));
  }
  run(0);
  for (auto& other : others) other.get();
}

}  // namespace hetstage::kernels
