#include "client/data/loan_table.hpp"

#include <thread>

#include "client/async/async_puts.hpp"

namespace hetstage::client {

std::shared_ptr<LoanTable::Loan> LoanTable::lend(std::shared_ptr<Connection> connection,
                                                 wire::Put put, BlockSource source,
                                                 const Wait& wait) {
  OutgoingBlock block(put, std::move(source));
  Call lending(connection, wire::Lend{});
  const auto id = put.loan = lending.id();
  Call putting(connection, put);
  std::exception_ptr interruption;
  wire::Reply reply;
  try {
    reply = putting.await(wait);
  } catch (const Error&) {
    throw;
  } catch (...) {
    // The block may be there already. Dropping its loan would lose it, and what it has overwritten.
    interruption = std::current_exception();
    try {
      reply = putting.await(Wait::for_seconds(0));
    } catch (const Error&) {
      std::rethrow_exception(interruption);
    }
  }
  if (std::holds_alternative<wire::Placed>(reply)) {  // The server needs the elements at once.
    if (interruption) std::rethrow_exception(interruption);
    block.complete(putting, reply, wait);
    putting.mark_finished();
    return std::make_shared<Loan>(0, true);
  }
  putting.mark_finished();

  const auto loan =
      std::make_shared<Loan>(id, false, std::nullopt, put.header.name, put.header.step);
  {
    const std::lock_guard lock(mutex_);
    if (lent_.empty()) std::thread(&LoanTable::serve, shared_from_this(), connection).detach();
    lent_.emplace(id, Lent{std::move(lending), std::move(block), loan});
    connection->watch(id);
  }
  if (!interruption) return loan;
  reclaim(*loan, {});
  std::rethrow_exception(interruption);
}

bool LoanTable::is_over(const Loan& loan) {
  const std::lock_guard lock(mutex_);
  return loan.over;
}

void LoanTable::reclaim(const Loan& loan, const Wait& wait) {
  if (::getpid() != pid_) return;
  reclaim_unseen(loan, wait);
  const std::lock_guard lock(mutex_);
  failed_unseen_.erase(loan.id);
  if (loan.failure) throw *loan.failure;
}

void LoanTable::reclaim_unseen(const Loan& loan, const Wait& wait) {
  if (::getpid() != pid_) return;  // A forked child's copy of the buffer is not lent.
  std::unique_lock lock(mutex_);
  if (!loan.over) lent_.at(loan.id).call.follow_up(wire::Reclaim{});
  wait.until(ended_, lock, [&] { return loan.over; });
}

void LoanTable::throw_unseen_failure(const std::string& name) {
  if (::getpid() != pid_) return;
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Loan> first;
  const auto count = std::erase_if(failed_unseen_, [&](const auto& entry) {
    const bool is_meant = name.empty() || entry.second->name == name;
    if (is_meant && !first) first = entry.second;
    return is_meant;
  });
  if (!first) return;
  throw unseen_failure("a borrowed put", first->name, first->step,
                       std::make_exception_ptr(*first->failure), count - 1);
}

void LoanTable::reclaim_all(const Wait& wait) {
  std::unique_lock lock(mutex_);
  for (auto& [id, lent] : lent_) lent.call.follow_up(wire::Reclaim{});
  wait.until(ended_, lock, [&] { return lent_.empty(); });
}

void LoanTable::serve(const std::shared_ptr<Connection>& connection) {
  for (bool more = true; more;) {
    std::unique_lock lock(mutex_, std::defer_lock);
    auto next = lent_.end();
    std::optional<Error> failure;
    try {
      const auto id = connection->await_watched();
      lock.lock();
      next = lent_.find(id);
      lock.unlock();
      if (!answer(next->second)) continue;
    } catch (const Error& error) {
      failure = error;
    } catch (const std::exception& error) {
      failure = Error(ErrorCode::full, std::string("the block was not copied: ") + error.what());
    }
    lock.lock();
    if (next == lent_.end())
      next = lent_.begin();  // The server is gone, which ends them all in turn.
    next->second.loan->over = true;
    next->second.loan->failure = failure;
    // When the service ends, so does all its data, lent or not.
    if (failure && failure->code() != ErrorCode::unavailable &&
        failure->code() != ErrorCode::server_failed) {
      failed_unseen_.emplace(next->first, next->second.loan);
    }
    lent_.erase(next);
    more = !lent_.empty();
    ended_.notify_all();
  }
}

/// Returns whether the loan is over.
bool LoanTable::answer(Lent& lent) {
  const wire::Reply reply = lent.call.await({});
  const auto* placed = std::get_if<wire::Placed>(&reply);
  if (placed) lent.block.deliver(lent.call, *placed, {});
  return !placed;
}

}  // namespace hetstage::client
