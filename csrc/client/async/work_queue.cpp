#include "client/async/work_queue.hpp"

namespace hetstage::client {
namespace {

using namespace std::chrono_literals;

constexpr auto idle_life = 200ms;

/// The more threads are at work, the longer a pause must be to be worth another.
Clock::duration stall_time(int busy_threads) {
  return std::min<Clock::duration>(busy_threads * 500us, 10ms);
}

}  // namespace

void WorkQueue::expect(int count) {
  const std::lock_guard lock(mutex_);
  expected_ += count;
  if (!has_spare_) vacancy_.notify_one();
}

void WorkQueue::push(std::shared_ptr<AsyncCall> call) {
  const std::lock_guard lock(mutex_);
  ready_.push_back(std::move(call));
  if (ready_.size() == 1) pushed_.notify_one();
}

bool WorkQueue::lacks_thread() {
  const std::lock_guard lock(mutex_);
  return expected_ > 0 && free_threads_ == 0;
}

bool WorkQueue::join() {
  const std::lock_guard lock(mutex_);
  if (expected_ == 0 || free_threads_ > 0) return false;
  ++free_threads_;
  return true;
}

void WorkQueue::leave() {
  const std::lock_guard lock(mutex_);
  --free_threads_;
}

std::shared_ptr<AsyncCall> WorkQueue::take(bool has_worked, const Listen& listen) {
  std::unique_lock lock(mutex_);
  busy_threads_ -= has_worked;
  free_threads_ += has_worked;
  const auto idle_until = Clock::now() + idle_life;
  for (bool at_once = has_worked;; at_once = false) {
    const auto now = Clock::now();
    const auto due = at_once ? now : last_taken_ + stall_time(busy_threads_);
    if (!ready_.empty() && now >= due) break;
    if (expected_ == 0 || has_spare_) {
      if (now >= idle_until) {
        --free_threads_;
        return nullptr;
      }
      vacancy_.wait_until(lock, idle_until);
      continue;
    }
    const auto at_most = ready_.empty() ? interrupt_period : due - now;
    has_spare_ = true;
    if (listen) {
      lock.unlock();
      listen(at_most);
      lock.lock();
    } else {
      pushed_.wait_for(lock, at_most);
    }
    has_spare_ = false;
  }
  auto call = std::move(ready_.front());
  ready_.pop_front();
  last_taken_ = Clock::now();
  --free_threads_;
  ++busy_threads_;
  if (--expected_ > 0 && !has_spare_) vacancy_.notify_one();
  return call;
}

}  // namespace hetstage::client
