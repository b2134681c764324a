#include "client/data/transaction.hpp"

#include <utility>

#include "base/text.hpp"
#include "client/blocks/block_batcher.hpp"

namespace hetstage::client {

Transaction::Transaction(wire::TransactionId id, Step step,
                         std::optional<std::vector<std::string>> names)
    : end_{.transaction = id, .step = step, .names = std::move(names)} {}

bool Transaction::includes(const wire::StepHeader& header) const {
  return header.step == end_.step && (!end_.names || std::ranges::count(*end_.names, header.name));
}

bool Transaction::use_batcher(FunctionRef<void(BlockBatcher&)> use, const Wait& wait) {
  std::unique_lock lock(mutex_);
  wait.until(answered_, lock, [&] { return !is_batcher_in_use_; });
  if (is_batcher_taken_) return false;
  if (!batcher_) batcher_ = std::make_shared<BlockBatcher>();
  struct Turn {
    ~Turn() {
      const std::lock_guard lock(of.mutex_);
      of.is_batcher_in_use_ = false;
      of.answered_.notify_all();
    }
    Transaction& of;
  };
  is_batcher_in_use_ = true;
  lock.unlock();
  const Turn turn{*this};
  use(*batcher_);
  return true;
}

std::shared_ptr<BlockBatcher> Transaction::take_batcher(const Wait& wait) {
  std::unique_lock lock(mutex_);
  wait.until(answered_, lock, [&] { return !is_batcher_in_use_; });
  is_batcher_taken_ = true;
  return std::move(batcher_);
}

void Transaction::await_puts(const Wait& wait) {
  std::unique_lock lock(mutex_);
  wait.until(answered_, lock, [&] { return in_flight_ == 0; });
}

wire::EndStep Transaction::end_request(bool abort) {
  const std::lock_guard lock(mutex_);
  end_.abort = abort;
  return end_;
}

TransactionMember::TransactionMember(std::shared_ptr<Transaction> transaction)
    : transaction_(std::move(transaction)) {
  const std::lock_guard lock(transaction_->mutex_);
  ++transaction_->in_flight_;
}

void TransactionMember::answered() {
  if (!transaction_ || !std::exchange(in_flight_, false)) return;
  const std::lock_guard lock(transaction_->mutex_);
  if (--transaction_->in_flight_ == 0) transaction_->answered_.notify_all();
}

void TransactionMember::succeeded() {
  if (!transaction_) return;
  const std::lock_guard lock(transaction_->mutex_);
  ++transaction_->end_.puts;
}

void OpenStep::begin(Step step, std::optional<std::vector<std::string>> names) {
  const std::lock_guard lock(mutex_);
  if (transaction_) {
    throw Error(ErrorCode::invalid,
                text("step ", transaction_->step(),
                     " is still open, and a stage has one open step at a time. End it first."));
  }
  transaction_ = std::make_shared<Transaction>(last_id_ += 2, step, std::move(names));
  is_open_ = true;
}

TransactionMember OpenStep::join(wire::Put& put) {
  if (!is_open_) return {};
  const std::lock_guard lock(mutex_);
  if (!transaction_ || !transaction_->includes(put.header)) return {};
  put.transaction = transaction_->id();
  return TransactionMember(transaction_);
}

wire::TransactionId OpenStep::id_for(const wire::StepHeader& header) {
  if (!is_open_) return 0;
  const std::lock_guard lock(mutex_);
  return transaction_ && transaction_->includes(header) ? transaction_->id() : 0;
}

std::shared_ptr<Transaction> OpenStep::find(const wire::StepHeader& header) {
  const std::lock_guard lock(mutex_);
  return transaction_ && transaction_->includes(header) ? transaction_ : nullptr;
}

std::shared_ptr<Transaction> OpenStep::take() {
  const std::lock_guard lock(mutex_);
  is_open_ = false;
  return std::move(transaction_);
}

}  // namespace hetstage::client
