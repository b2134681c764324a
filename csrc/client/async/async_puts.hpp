#pragma once

#include "client/async/dispatcher.hpp"

namespace hetstage::client {

/// A client's asynchronous puts, until each has succeeded or the program has seen its failure.
/// Thread-safe.
class AsyncPuts {
 public:
  struct Put {
    std::string name;
    Step step = 0;
    wire::TransactionId transaction = 0;
    std::shared_ptr<AsyncCall> call;
  };
  /// An empty one means all.
  using Filter = std::function<bool(const Put&)>;

  /// Whether the process does nothing but wait for these puts, from which the server proves
  /// deadlocks. To be set before the first put.
  std::function<bool()> is_alone = [] { return false; };

  void add(Put put);
  bool empty() const { return is_empty_; }
  /// The oldest that is under way, or has failed unseen.
  std::optional<Put> unsettled();

  /// Waits for those that have been started so far. Throws Error if the time runs out; or if some
  /// have failed unseen, and they then count as seen.
  void await(const Filter& filter, const Wait& wait);
  /// Cancels them, waits until they are over, and disregards their failures.
  void cancel(const Filter& filter, const Wait& wait);

 private:
  std::vector<Put> select(const Filter& filter);
  void await_one(const Put& put, const Wait& wait);
  /// With the mutex held.
  void drop_settled();

  const pid_t pid_ = ::getpid();
  std::atomic<bool> is_empty_ = true;
  std::mutex mutex_;
  std::vector<Put> puts_;  ///< Oldest first.
  std::size_t next_sweep_ = 0;
};

/// The error for a put, such as "an asynchronous put", whose failure nobody has looked at.
Error unseen_failure(const char* kind, const std::string& name, Step step,
                     const std::exception_ptr& failure, std::size_t others);

}  // namespace hetstage::client
