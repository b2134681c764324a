#pragma once

#include <sys/eventfd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/descriptor.hpp"
#include "server/core/mailbox.hpp"

namespace hetstage::server {

/// The queues between the loop and the thread that drives MPI, which belongs to whoever hosts the
/// server. Thread-safe.
class TransferQueue {
 public:
  struct Completions {
    std::vector<std::uint64_t> finished;
    std::string failure;
  };

  TransferQueue() : signal_(checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

  // For the loop.

  void submit(const Transfer& transfer) {
    const std::lock_guard lock(mutex_);
    submitted_.push_back(transfer);
    wake_.notify_one();
  }
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    wake_.notify_one();
  }
  /// Readable while there are completions to collect.
  int fd() const { return signal_.get(); }
  Completions collect() {
    eventfd_t count = 0;
    ::eventfd_read(fd(), &count);
    const std::lock_guard lock(mutex_);
    return std::exchange(completions_, {});
  }

  // For the other thread.

  /// The transfers to begin, which it awaits for up to `longest_wait`; nothing once the loop has
  /// ended.
  std::optional<std::vector<Transfer>> take(std::chrono::duration<double> longest_wait) {
    std::unique_lock lock(mutex_);
    if (longest_wait.count() > 0) {
      wake_.wait_for(lock, longest_wait, [&] { return closed_ || !submitted_.empty(); });
    }
    if (closed_) return std::nullopt;
    return std::exchange(submitted_, {});
  }
  void finish(std::uint64_t id) {
    const std::lock_guard lock(mutex_);
    completions_.finished.push_back(id);
    ::eventfd_write(fd(), 1);
  }
  void fail(const std::string& failure) {
    const std::lock_guard lock(mutex_);
    completions_.failure = failure;
    ::eventfd_write(fd(), 1);
  }

 private:
  Descriptor signal_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Transfer> submitted_;
  Completions completions_;
  bool closed_ = false;
};

}  // namespace hetstage::server
