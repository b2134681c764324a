#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "base/random.hpp"
#include "client/function_ref.hpp"
#include "client/wait.hpp"
#include "wire/messages.hpp"

namespace hetstage::client {

class BlockBatcher;

/// The puts of one `stage.step`, which take effect together. Thread-safe.
class Transaction {
 public:
  /// Without `names`, it is of all variables.
  Transaction(wire::TransactionId id, Step step, std::optional<std::vector<std::string>> names);

  wire::TransactionId id() const { return end_.transaction; }
  Step step() const { return end_.step; }
  bool includes(const wire::StepHeader& header) const;

  /// Calls `use` with the batcher of its local blocks, one thread at a time. Returns false if that
  /// has been taken.
  bool use_batcher(FunctionRef<void(BlockBatcher&)> use, const Wait& wait);
  /// For the step's end. Null if it has had no local blocks.
  std::shared_ptr<BlockBatcher> take_batcher(const Wait& wait);

  /// Waits until no put of it is in flight.
  void await_puts(const Wait& wait);
  wire::EndStep end_request(bool abort);

 private:
  friend class TransactionMember;

  std::mutex mutex_;
  std::condition_variable answered_;
  wire::EndStep end_;
  int in_flight_ = 0;
  std::shared_ptr<BlockBatcher> batcher_;
  bool is_batcher_in_use_ = false;
  bool is_batcher_taken_ = false;
};

/// A put's part in a transaction, if it has any. The put is in flight until `answered`, or until
/// this goes.
class TransactionMember {
 public:
  TransactionMember() = default;
  explicit TransactionMember(std::shared_ptr<Transaction> transaction);
  TransactionMember(TransactionMember&&) = default;
  ~TransactionMember() { answered(); }

  explicit operator bool() const { return transaction_ != nullptr; }
  void answered();
  void succeeded();

 private:
  std::shared_ptr<Transaction> transaction_;
  bool in_flight_ = true;
};

/// The transaction that a client has open, if any. Thread-safe.
class OpenStep {
 public:
  /// Throws Error if one is open already.
  void begin(Step step, std::optional<std::vector<std::string>> names);
  /// Marks the put as one of the open transaction's, if it is of its step and names.
  TransactionMember join(wire::Put& put);
  /// The transaction that such a put would join, or 0.
  wire::TransactionId id_for(const wire::StepHeader& header);
  /// The same; null for none.
  std::shared_ptr<Transaction> find(const wire::StepHeader& header);
  /// Lets no more puts join. Null if none is open.
  std::shared_ptr<Transaction> take();

 private:
  std::atomic<bool> is_open_ = false;  ///< Spares other puts the lock.
  std::mutex mutex_;
  std::shared_ptr<Transaction> transaction_;
  wire::TransactionId last_id_ = random_bits() | 1;
};

}  // namespace hetstage::client
