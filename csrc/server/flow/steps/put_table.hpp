#pragma once

#include "server/core/memory_charge.hpp"
#include "server/flow/journal_changes.hpp"

namespace hetstage::server {

/// The puts of one step that the index cannot list: empty ones, and those of local blocks.
///
/// Local blocks are stored in the order in which their puts came. Readers see them joined in the
/// order of tasks, ranks and indices.
class PutTable {
 public:
  /// Also the journal's record.
  struct Entry {
    std::uint64_t variable = 0;
    Step step = 0;
    StepId step_id = 0;
    BlockId block = 0;
    std::uint32_t writer = 0;
    int rank = 0;
    NodeId store = 0;
    Box box;
    wire::TransactionId transaction = 0;
    int pid = 0;
    std::optional<wire::LocalBlocks> local;
    HETSTAGE_FIELDS(variable, step, step_id, block, writer, rank, store, box, transaction, pid,
                    local)

    MemoryCharge charge;
  };

  PutTable(JournalChanges& changes, std::int64_t& heap_bytes)
      : changes_(changes), heap_bytes_(heap_bytes) {}

  /// Where the next put of local blocks goes along axis 0.
  std::int64_t end_row() const { return end_row_; }
  /// Keeps later puts out of this box.
  void reserve(const Box& box) { end_row_ = std::max(end_row_, box.hi[0]); }

  /// It replaces a put that it repeats, and local blocks of its rank's earlier transactions.
  void add(Entry entry);
  void discard(std::uint32_t writer);
  void clear() { erase(entries_.begin(), entries_.end()); }

  /// One of the rank's puts, if it has any.
  const Entry* first_of(std::uint32_t writer, int rank) const;
  std::vector<wire::ListedPut> list(const Group& group) const;

  /// Of the local blocks, joined along axis 0. None if their other extents differ.
  std::optional<Dims> joined_shape() const;
  /// Calls `visit` with each put that has elements, and its box in the joined array.
  template <class Visit>
  void for_each_joined(const Visit& visit) const {
    std::int64_t row = 0;
    for (const auto& [key, entry] : entries_) {
      Box joined = Box::whole(entry.box.shape());
      joined.lo[0] = row;
      row = joined.hi[0] += row;
      if (!joined.empty()) visit(entry, joined);
    }
  }
  /// Moves the windows of a region of the joined array to where their elements are stored.
  void locate(Region& region) const;

 private:
  /// The writer, the rank, and the first index of local blocks or a hash of an empty box.
  using Key = std::tuple<std::uint32_t, int, std::uint64_t>;
  using Entries = std::map<Key, Entry>;

  void erase(Entries::iterator first, Entries::iterator last);

  JournalChanges& changes_;
  std::int64_t& heap_bytes_;
  Entries entries_;
  std::int64_t end_row_ = 0;
};

/// For a call that needs the shape of local blocks that have none.
Error unjoinable_error();

}  // namespace hetstage::server
