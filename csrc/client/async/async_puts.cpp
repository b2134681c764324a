#include "client/async/async_puts.hpp"

#include "base/text.hpp"

namespace hetstage::client {

Error unseen_failure(const char* kind, const std::string& name, Step step,
                     const std::exception_ptr& failure, std::size_t others) {
  const auto what = text(kind, " of ", in_quotes(name), " step ", step,
                         others > 0 ? text(" and ", others, " more") : "",
                         " failed, and nobody has looked at that: ");
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    // A timeout would invite the caller to repeat its own call, and to go on as if all was well.
    return {error.code() == ErrorCode::timeout ? ErrorCode::full : error.code(),
            what + error.what()};
  } catch (const std::exception& error) {
    return {ErrorCode::full, what + error.what()};
  }
}

void AsyncPuts::add(Put put) {
  const std::lock_guard lock(mutex_);
  if (puts_.size() >= next_sweep_) drop_settled();
  puts_.push_back(std::move(put));
  is_empty_ = false;
}

std::optional<AsyncPuts::Put> AsyncPuts::unsettled() {
  const auto puts = select({});
  return puts.empty() ? std::nullopt : std::optional(puts.front());
}

void AsyncPuts::await(const Filter& filter, const Wait& wait) {
  auto puts = select(filter);
  for (const Put& put : puts) await_one(put, wait);
  std::erase_if(puts, [](const Put& put) { return put.call->is_settled(); });
  if (puts.empty()) return;
  for (const Put& put : puts) put.call->mark_seen();
  const Put& first = puts.front();
  throw unseen_failure("an asynchronous put", first.name, first.step, first.call->failure(),
                       puts.size() - 1);
}

void AsyncPuts::cancel(const Filter& filter, const Wait& wait) {
  const auto puts = select(filter);
  for (const Put& put : puts) put.call->cancel();
  for (const Put& put : puts) await_one(put, wait);
  for (const Put& put : puts) put.call->mark_seen();
}

std::vector<AsyncPuts::Put> AsyncPuts::select(const Filter& filter) {
  std::vector<Put> chosen;
  if (is_empty_ || ::getpid() != pid_) return chosen;
  const std::lock_guard lock(mutex_);
  drop_settled();
  std::ranges::copy_if(puts_, std::back_inserter(chosen),
                       [&](const Put& put) { return !filter || filter(put); });
  return chosen;
}

void AsyncPuts::await_one(const Put& put, const Wait& wait) {
  const auto period = [&] {
    return wait.deadline ? std::min(*wait.deadline - Clock::now(), interrupt_period)
                         : interrupt_period;
  };
  before_blocking();
  try {
    while (!put.call->await_report(period())) {
      if (wait.check_interrupt) wait.check_interrupt();
      if (wait.deadline && Clock::now() >= *wait.deadline) {
        throw Error(ErrorCode::timeout,
                    text("the time ran out while it waited for the asynchronous put of ",
                         in_quotes(put.name), " step ", put.step,
                         ": a task that can be started again releases no step ",
                         "before its earlier puts have arrived. Allow it longer."));
      }
      // Each time, as the program's other threads may end, and the server may be replaced.
      put.call->announce({.alone = is_alone(), .timed = wait.deadline || put.call->is_timed()});
    }
  } catch (...) {
    put.call->announce({.blocking = false, .timed = put.call->is_timed()});
    throw;
  }
}

void AsyncPuts::drop_settled() {
  std::erase_if(puts_, [](const Put& put) { return put.call->is_settled(); });
  next_sweep_ = 2 * puts_.size() + 16;
  is_empty_ = puts_.empty();
}

}  // namespace hetstage::client
