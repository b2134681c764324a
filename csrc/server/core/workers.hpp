#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/descriptor.hpp"

namespace hetstage::server {

/// Each kind of work has threads of its own, so that none queues behind another.
enum class WorkKind {
  io,       ///< Gives memory to the pool, and writes spill files.
  convert,  ///< Conversions that a reader waits for, or soon will.
  ahead,    ///< Prefetches, which may never be used. They run only on idle cores.
  plugin,   ///< At normal priority, since a plugin holds the GIL that the next one needs.
  backup,
  check,  ///< Reads spill files, to check them.
};

/// The threads that do what would stall the loop. They start when there is work for them.
class Workers {
 public:
  /// The message of what `work` threw; empty if it returned.
  using Outcome = std::string;

  /// Replaces the threads, in the simulation. It must call each job once, while the Workers exist.
  using Scheduler = std::function<void(std::function<void()>)>;

  Workers(int threads_per_kind, Scheduler scheduler);
  ~Workers() { stop(); }

  /// Waits for the work that has begun, and drops the rest.
  void stop();

  /// Runs `work` on a worker, and then `done` in the loop. Both are destroyed in the loop.
  void submit(WorkKind kind, std::function<void()> work, std::function<void(const Outcome&)> done);

  /// Readable while there is finished work.
  int fd() const { return signal_.get(); }
  /// Calls `done` for all finished work.
  void collect();

  /// Whether work has been submitted and not collected.
  bool busy(WorkKind kind) const { return pools_[static_cast<int>(kind)].outstanding > 0; }

 private:
  struct Job {
    WorkKind kind;
    std::function<void()> work;
    std::function<void(const Outcome&)> done;
    Outcome outcome;
  };
  struct ThreadPool {
    std::mutex mutex;
    std::condition_variable wake;
    std::deque<std::unique_ptr<Job>> jobs;
    std::vector<std::thread> threads;
    std::size_t idle = 0;
    bool stopping = false;
    int outstanding = 0;  ///< Used in the loop only.
  };

  void serve(WorkKind kind);
  void run(std::unique_ptr<Job> job);

  std::size_t threads_per_kind_;
  Scheduler scheduler_;
  Descriptor signal_;
  std::array<ThreadPool, 6> pools_;
  std::mutex finished_mutex_;
  std::vector<std::unique_ptr<Job>> finished_;
};

}  // namespace hetstage::server
