#pragma once

#include <sys/eventfd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "server/core/mailbox.hpp"
#include "base/descriptor.hpp"

namespace hetstage::server {

/// The queues between the loop and the thread that drives MPI, which belongs to whoever hosts the
/// server. Thread-safe.
class Carrier {
 public:
  struct News {
    std::vector<std::uint64_t> finished;
    std::string failure;
  };

  Carrier() : signal_(checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

  // For the loop.

  void order(const Transfer& transfer) {
    const std::lock_guard lock(mutex_);
    orders_.push_back(transfer);
    wake_.notify_one();
  }
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    wake_.notify_one();
  }
  /// Readable while there is news.
  int fd() const { return signal_.get(); }
  News collect() {
    eventfd_t count = 0;
    ::eventfd_read(fd(), &count);
    const std::lock_guard lock(mutex_);
    return std::exchange(news_, {});
  }

  // For the other thread.

  /// The transfers to begin, which it awaits for up to `patience`; nothing once the loop has ended.
  std::optional<std::vector<Transfer>> take(std::chrono::duration<double> patience) {
    std::unique_lock lock(mutex_);
    if (patience.count() > 0) {
      wake_.wait_for(lock, patience, [&] { return closed_ || !orders_.empty(); });
    }
    if (closed_) return std::nullopt;
    return std::exchange(orders_, {});
  }
  void finish(std::uint64_t id) {
    const std::lock_guard lock(mutex_);
    news_.finished.push_back(id);
    ::eventfd_write(fd(), 1);
  }
  void fail(const std::string& failure) {
    const std::lock_guard lock(mutex_);
    news_.failure = failure;
    ::eventfd_write(fd(), 1);
  }

 private:
  Descriptor signal_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Transfer> orders_;
  News news_;
  bool closed_ = false;
};

}  // namespace hetstage::server
