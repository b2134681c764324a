#pragma once

// Local Reduce: what a rank has mapped, in bounded memory.

#include <functional>
#include <vector>

#include "mapreduce/entries.hpp"
#include "mapreduce/reducer.hpp"

namespace hetstage::mapreduce {

/// Under a fold, a hash table with linear probing; under a function, a list. Either is at most
/// half full, so that it can be sorted where it is.
class Table {
 public:
  /// The most that `reserve` may be asked for.
  static constexpr std::size_t max_reserve = 4096;

  /// `spill` must call `write_sorted`. Any call that adds may call it.
  Table(Reducer reducer, std::size_t limit_bytes, std::function<void()> spill);

  /// A pair from a mapper. A number has all its 8 bytes.
  void emit(Pair pair) {
    if (reducer_.function) return append(pair);
    fold(pair.key, reducer_.fold.operation == Fold::count ? 1 : number_in(pair.value));
  }

  /// The pairs that `write_sorted` or `copy_to` wrote.
  void insert_all(Reader& reader);

  /// Writes all pairs, by bucket and then by key, and forgets them. Returns where each bucket ends.
  std::vector<std::uint64_t> write_sorted(Writer& writer, std::size_t buckets);

  /// Writes all pairs, in no order, and keeps them.
  void copy_to(Writer& writer) const;

  std::size_t size() const { return size_; }
  const Reducer& reducer() const { return reducer_; }

  /// For loops that look keys up by themselves, under a fold. It lasts until the next `reserve`.
  struct Slots {
    static constexpr std::uint64_t mixer = 0x9e3779b97f4a7c15;

    Entry* entries;
    Hasher seeds;
    int shift;

    /// Vectors can compute it too.
    Entry* home(KeyPrefix prefix) const {
      const std::uint64_t sum = prefix.low * seeds.first + prefix.high * seeds.second;
      return entries + ((sum ^ sum >> 32) * mixer >> shift);
    }

    Entry* home(KeyPrefix prefix, Bytes key) const {
      return home(prefix.tag() == KeyPrefix::long_tag ? KeyPrefix{seeds.of_long(key)} : prefix);
    }
  };

  Slots reserve(std::size_t keys);

  /// Needs the room. `key` is only looked at if it is long, and `slot` is its home.
  void fold_at(Entry* slot, KeyPrefix prefix, Bytes key, std::int64_t number) {
    const bool is_long = prefix.tag() == KeyPrefix::long_tag;
    for (; slot->prefix.high != 0; slot = slot + 1 == slots_.end() ? slots_.begin() : slot + 1) {
      if (slot->prefix == prefix && (!is_long || slot->key() == key)) {
        slot->number = reducer_.fold(slot->number, number);
        return;
      }
    }
    // The word count may have left a 1 in an empty slot, which it will take back.
    *slot = {prefix, slot->number + number, is_long ? arena_.keep({key, {}}) : nullptr};
    ++size_;
  }

  void fold(Bytes key, std::int64_t number);

 private:
  void append(Pair pair);
  void grow();
  void write(Writer& writer, const Entry& entry) const;
  Slots slots() const { return {slots_.begin(), seeds_, 64 - std::countr_zero(slots_.size())}; }

  Reducer reducer_;
  std::size_t limit_bytes_;
  std::function<void()> spill_;
  Hasher seeds_;
  Pages<Entry> slots_;
  Arena arena_;
  std::size_t size_ = 0;
};

}  // namespace hetstage::mapreduce
