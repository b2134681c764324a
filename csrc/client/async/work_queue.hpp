#pragma once

#include <deque>
#include <memory>

#include "client/wait.hpp"

namespace hetstage::client {

class AsyncCall;

/// Hands calls to as few threads as will do. One thread takes them all in turn, and a spare one
/// steps in when none has been taken for a moment. So a call whose work blocks delays the others,
/// but cannot hang them. The owner starts the threads, which leave when they have been idle for a
/// while. Thread-safe.
class WorkQueue {
 public:
  /// How the spare thread spends up to a given time, if it is to do more than sleep. It is then
  /// the owner's job to end that when another thread pushes a call.
  using Listen = std::function<void(Clock::duration)>;

  /// So many more calls will be pushed; fewer if it is negative.
  void expect(int count);
  void push(std::shared_ptr<AsyncCall> call);

  /// Whether calls are expected and no thread is free. To be asked after `expect` and `take`.
  bool lacks_thread();
  /// Counts a new thread as free, if one is lacking. Only then may that call `take`.
  bool join();
  /// Undoes `join`, for a thread that could not be started.
  void leave();

  /// The next call, or null when the thread is to end. `has_worked` from its second time on.
  std::shared_ptr<AsyncCall> take(bool has_worked, const Listen& listen = {});

 private:
  std::mutex mutex_;
  std::condition_variable pushed_;   ///< For the spare thread.
  std::condition_variable vacancy_;  ///< For other free ones, which may become that.
  std::deque<std::shared_ptr<AsyncCall>> ready_;
  int expected_ = 0;  ///< With those that are ready.
  int free_threads_ = 0;
  int busy_threads_ = 0;
  bool has_spare_ = false;
  Clock::time_point last_taken_;
};

}  // namespace hetstage::client
