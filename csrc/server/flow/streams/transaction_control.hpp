#pragma once

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// Collects the puts of each `stage.step`, and at its end shows readers all of them or none.
///
/// A persistent service journals a put before its store has it, and the commit before any store
/// indexes a block. So after a crash, each stored block is known to be withheld or to show.
class TransactionControl {
 public:
  explicit TransactionControl(FlowState& flow) : flow_(flow) {}

  void handle(const From<wire::EndStep>& request);
  void handle(const PutIndexed& answer);
  void handle(const ClientLeft& notice);

  /// Throws Error if the put's transaction has ended.
  void check_open(const ClientId& client, wire::TransactionId id) const;
  /// A transaction's put is added on admission, and later either acknowledged or withdrawn.
  void add(RequestKey key, const OpenPut& put, const std::optional<wire::LocalBlocks>& local);
  void acknowledge(const OpenPut& put, std::string attrs);
  void withdraw(const OpenPut& put);

  /// Aborts those of one rank, or of all, and forgets those that are done.
  void abort_all(const std::string& task, std::optional<int> rank = {});

  /// Publishes the committed transactions whose steps no get is fetching.
  void publish_committed();

  /// Call after the journal has been loaded.
  void recover();
  /// Once the stores are ready: drops the puts that were under way, or being dropped, at the crash.
  /// A backup has no blocks of open transactions, and so those are aborted.
  void abort_lost(bool from_backup);
  /// The blocks that must stay out of the index, sorted.
  std::vector<BlockId> withheld_blocks() const;

 private:
  using Entry = std::map<Transaction::Key, Transaction>::iterator;

  /// Throws Error if the request cannot be followed.
  std::vector<Variable*> variables_to_close(Task& task, const From<wire::EndStep>& request);
  void commit(Entry entry);
  bool has_gets_under_way(const Transaction& transaction) const;
  void abort(Entry entry);
  void resolve(Entry entry, const Transaction::Put& put);
  void forget_put(Transaction& transaction, BlockId block);
  /// Ends a publishing or aborted transaction, once no answer from a store is outstanding.
  void conclude(Entry entry);
  void erase(Entry entry);
  bool is_live(const Transaction::State& state) const;
  std::pair<Variable*, StepState*> step_of(const Transaction::Put& put) const;

  FlowState& flow_;
  std::vector<Transaction::Key> committed_;
  std::unordered_map<BlockId, Entry> resolving_;
};

}  // namespace hetstage::server
