#include "client/async/dispatcher.hpp"

#include <thread>

namespace hetstage::client {
namespace {

using namespace std::chrono_literals;

/// How often a call looks whether an outage is over.
constexpr auto outage_period = 50ms;
/// How long the server may take to say whether a cancelled call has succeeded after all.
constexpr auto cancel_grace = 1s;
/// How long a callback that blocks may keep the program from hearing of a failure in another way.
constexpr auto report_grace = 2s;

bool is_timeout(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error.code() == ErrorCode::timeout;
  } catch (...) {
    return false;
  }
}

}  // namespace

AsyncCall::AsyncCall(std::shared_ptr<Dispatcher> dispatcher, RetryableCall& retryable, Work work,
                     AsyncOptions options)
    : dispatcher_(std::move(dispatcher)),
      options_(std::move(options)),
      retryable_(retryable),
      work_(std::move(work)) {}

bool AsyncCall::is_over() {
  const std::lock_guard lock(mutex_);
  return ended_at_.has_value();
}

void AsyncCall::await(const Wait& wait) {
  std::unique_lock lock(mutex_);
  wait.until(changed_, lock, [&] { return ended_at_.has_value(); });
}

void AsyncCall::cancel() {
  if (::getpid() != dispatcher_->pid_) throw_inherited();
  const std::lock_guard lock(dispatcher_->mutex_);
  if (cancelled_at_) return;
  cancelled_at_ = Clock::now();
  if (awaited_) dispatcher_->set_timer(shared_from_this(), cancelled_at_);
}

void AsyncCall::announce(wire::WaitMode mode) {
  const std::lock_guard lock(dispatcher_->mutex_);
  if (awaited_) awaited_->follow_up(wire::AwaitPut{mode});
}

std::exception_ptr AsyncCall::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

bool AsyncCall::was_cancelled() {
  const std::lock_guard lock(mutex_);
  return was_cancelled_;
}

void AsyncCall::mark_seen() {
  const std::lock_guard lock(mutex_);
  is_seen_ = is_reported_ = true;
  changed_.notify_all();
}

void AsyncCall::mark_reported() {
  const std::lock_guard lock(mutex_);
  is_reported_ = true;
  changed_.notify_all();
}

bool AsyncCall::is_settled() {
  const std::lock_guard lock(mutex_);
  return ended_at_ && is_reported_ && (!failure_ || is_seen_ || was_cancelled_);
}

bool AsyncCall::await_report(Clock::duration at_most) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, at_most, [&] {
    if (ended_at_ && Clock::now() > *ended_at_ + report_grace) is_reported_ = true;
    return ended_at_ && is_reported_;
  });
}

void AsyncCall::end(std::exception_ptr failure, bool cancelled) {
  {
    const std::lock_guard lock(mutex_);
    ended_at_ = Clock::now();
    failure_ = cancelled ? std::make_exception_ptr(Cancelled{}) : std::move(failure);
    was_cancelled_ = cancelled;
  }
  changed_.notify_all();
  if (options_.outcomes) options_.outcomes->push(shared_from_this());
}

std::shared_ptr<AsyncCall> Dispatcher::start(RetryableCall& retryable, AsyncCall::Work work,
                                             AsyncOptions options) {
  const auto call = std::make_shared<AsyncCall>(shared_from_this(), retryable, std::move(work),
                                                std::move(options));
  queue_.expect(1);
  try {
    add_thread_if_needed();
  } catch (...) {
    queue_.expect(-1);
    throw;
  }
  ++pending_;
  if (call->options_.outcomes) call->options_.outcomes->expect(1);
  const std::lock_guard lock(mutex_);
  park(call);
  return call;
}

void Dispatcher::add_thread_if_needed() {
  if (!queue_.join()) return;
  try {
    std::thread(&Dispatcher::serve, shared_from_this()).detach();
  } catch (...) {
    queue_.leave();
    throw;
  }
}

void Dispatcher::serve() {
  const WorkQueue::Listen listening = [this](Clock::duration at_most) { listen(at_most); };
  for (bool has_worked = false; const auto call = queue_.take(has_worked, listening);
       has_worked = true) {
    try {
      add_thread_if_needed();
    } catch (const std::exception&) {  // Then the other calls wait for this thread.
    }
    run(call);
  }
}

void Dispatcher::run(const CallPtr& call) {
  const auto cancelled_at = [&] {
    const std::lock_guard lock(mutex_);
    return call->cancelled_at_;
  };
  const auto check_cancelled = [&] {
    if (const auto time = cancelled_at(); time && Clock::now() > *time + cancel_grace) {
      throw Error(ErrorCode::timeout, "the call was cancelled.");
    }
  };
  std::exception_ptr failure = call->refusal_;
  try {
    if (!failure) call->work_({.check_interrupt = check_cancelled, .ends_at_outage = true});
  } catch (const Outage&) {
    queue_.expect(1);
    const std::lock_guard lock(mutex_);
    return park(call);
  } catch (...) {
    failure = std::current_exception();
  }
  call->work_ = nullptr;  // Its lease must not last until the caller looks.
  --pending_;
  call->end(failure, failure && cancelled_at() && is_timeout(failure));
}

void Dispatcher::listen(Clock::duration at_most) {
  std::unique_lock lock(mutex_);
  if (!timers_.empty()) at_most = std::min(at_most, timers_.begin()->first - Clock::now());
  if (std::exchange(has_wakeup_, false)) at_most = {};
  if (parked_.empty()) {
    wakeup_.wait_for(lock, at_most);
  } else {
    const auto connection = listening_on_ = parked_.begin()->second->awaited_->connection();
    lock.unlock();
    const auto answered = connection->take_answered(at_most);
    lock.lock();
    listening_on_.reset();
    // If the server is gone, the work of each call finds that out, and what is to become of it.
    while (!answered && !parked_.empty()) make_ready(parked_.begin()->second);
    for (const auto id : answered.value_or(std::set<wire::RequestId>{})) make_ready(parked_.at(id));
  }
  for (const auto now = Clock::now(); !timers_.empty() && timers_.begin()->first <= now;) {
    const CallPtr call = timers_.begin()->second;
    call->awaited_ ? time_out(call) : park(call);
  }
  has_wakeup_ = false;  // Its caller looks at the queue next, and it looks at the rest itself.
}

void Dispatcher::park(const CallPtr& call) {
  const auto due = call->cancelled_at_ ? call->cancelled_at_ : call->options_.deadline;
  try {
    call->awaited_ = call->retryable_.sent(due && Clock::now() >= *due);
    if (!call->awaited_) return set_timer(call, Clock::now() + outage_period);
    call->awaited_->connection()->watch_first_reply(call->awaited_->id());
  } catch (...) {
    return make_ready(call, std::current_exception());
  }
  call->expired_ = false;
  parked_.emplace(call->awaited_->id(), call);
  set_timer(call, due);
  if (!listening_on_) wake();
}

void Dispatcher::make_ready(CallPtr call, std::exception_ptr refusal) {
  if (const Call* awaited = std::exchange(call->awaited_, nullptr)) {
    awaited->connection()->unwatch(awaited->id());
    parked_.erase(awaited->id());
  }
  set_timer(call, std::nullopt);
  call->refusal_ = std::move(refusal);
  queue_.push(std::move(call));
  wake();
}

void Dispatcher::time_out(const CallPtr& call) {
  const auto now = Clock::now();
  if (!std::exchange(call->expired_, true)) {
    call->awaited_->follow_up(wire::ExpireRequest{});
  } else if (!call->cancelled_at_ || now >= *call->cancelled_at_ + cancel_grace) {
    return make_ready(call, std::make_exception_ptr(stalled()));
  }
  set_timer(call, now + (call->cancelled_at_ ? cancel_grace : expiry_grace));
}

void Dispatcher::set_timer(const CallPtr& call, std::optional<Clock::time_point> time) {
  if (call->timer_) timers_.erase({*call->timer_, call});
  call->timer_ = time;
  if (!time) return;
  timers_.emplace(*time, call);
  if (timers_.begin()->second == call) wake();
}

void Dispatcher::wake() {
  has_wakeup_ = true;
  listening_on_ ? listening_on_->wake() : wakeup_.notify_one();
}

}  // namespace hetstage::client
