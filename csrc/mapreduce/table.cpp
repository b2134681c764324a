#include "mapreduce/table.hpp"

#include <utility>

#include "base/random.hpp"

namespace hetstage::mapreduce {
namespace {

constexpr std::size_t min_slots = 4 * Table::max_reserve;

/// Random seeds. If a table had those of the one that it is copied from, the keys would arrive in
/// one long cluster.
Hasher random_seeds() { return {random_bits() | 1, random_bits() | 1}; }

/// Lists the occupied slots first, without a branch, because that branch could not be predicted.
template <class Visit>
void for_each_taken(const Pages<Entry>& slots, Visit visit) {
  for (const Entry* block = slots.begin(); block != slots.end(); block += 64) {
    std::uint64_t taken = 0;
    for (int i = 0; i < 64; ++i) {
      __builtin_prefetch(block + 128 + i);
      taken |= std::uint64_t{block[i].prefix.high != 0} << i;
    }
    for (; taken != 0; taken &= taken - 1) visit(block[std::countr_zero(taken)]);
  }
}

}  // namespace

Table::Table(Reducer reducer, std::size_t limit_bytes, std::function<void()> spill)
    : reducer_(std::move(reducer)),
      limit_bytes_(limit_bytes),
      spill_(std::move(spill)),
      seeds_(random_seeds()),
      slots_(min_slots) {}

Table::Slots Table::reserve(std::size_t keys) {
  const bool is_full = size_ + keys > slots_.size() / 2;
  // While it grows, there are the old slots and twice as many new ones.
  const std::size_t needed_bytes = (is_full ? 3 : 1) * slots_.size_bytes() + arena_.size_bytes();
  if (needed_bytes > limit_bytes_ && size_ > 0) {
    spill_();
  } else if (is_full) {
    grow();
  }
  return slots();
}

void Table::grow() {
  const Pages<Entry> old = std::exchange(slots_, Pages<Entry>(2 * slots_.size()));
  if (reducer_.function) {
    std::copy_n(old.begin(), size_, slots_.begin());
    return;
  }
  const Slots grown = slots();
  for_each_taken(old, [&](const Entry& entry) {
    Entry* slot = grown.home(entry.prefix, entry.is_long() ? entry.key() : Bytes());
    while (slot->prefix.high != 0) slot = slot + 1 == slots_.end() ? slots_.begin() : slot + 1;
    *slot = entry;
  });
}

void Table::fold(Bytes key, std::int64_t number) {
  const KeyPrefix prefix = KeyPrefix::of(key);
  fold_at(reserve(1).home(prefix, key), prefix, key, number);
}

void Table::append(Pair pair) {
  reserve(1);
  const char* kept = arena_.keep(pair);
  slots_[size_++] = {KeyPrefix::of(pair.key), 0, kept};
}

void Table::insert_all(Reader& reader) {
  for (Pair pair; reader.next(pair);) {
    reducer_.function ? append(pair) : fold(pair.key, number_in(pair.value));
  }
}

void Table::write(Writer& writer, const Entry& entry) const {
  if (reducer_.function) {
    writer.write(Arena::pair_at(entry.kept));
  } else if (entry.is_long()) {
    writer.write_number(entry.key(), entry.number);
  } else {
    writer.write_short(entry.prefix.bytes(), entry.prefix.tag() - 1, entry.number);
  }
}

void Table::copy_to(Writer& writer) const {
  for_each_taken(slots_, [&](const Entry& entry) { write(writer, entry); });
}

std::vector<std::uint64_t> Table::write_sorted(Writer& writer, std::size_t buckets) {
  const Pages<Entry> slots = std::exchange(slots_, Pages<Entry>(slots_.size()));
  const Arena arena = std::exchange(arena_, {});
  const std::size_t count = std::exchange(size_, 0);
  if (!reducer_.function) {
    Entry* packed = slots.begin();
    for_each_taken(slots, [&](const Entry& entry) { *packed++ = entry; });
  }
  const Entry* const sorted = slots.begin() + count;
  const auto ends = sort_into_buckets({slots.begin(), count}, slots.begin() + count, buckets);

  const bool is_reducing = reducer_.function && reducer_.associative;
  Group group(reducer_);
  std::vector<std::uint64_t> ends_bytes;
  for (std::size_t at = 0; const std::size_t end : ends) {
    while (at < end) {
      const Entry& first = sorted[at++];
      if (!is_reducing || at == end || sorted[at].key() != first.key()) {
        write(writer, first);
        continue;
      }
      for (--at; at < end && sorted[at].key() == first.key(); ++at) {
        group.add(first.key(), Arena::pair_at(sorted[at].kept).value);
      }
      writer.write({first.key(), group.reduce(first.key())});
    }
    ends_bytes.push_back(writer.size_bytes());
  }
  // Slots that were sized for few long keys must leave memory for the long keys to come.
  if (count < slots_.size() / 8 && slots_.size() > min_slots) {
    slots_ = Pages<Entry>(slots_.size() / 2);
  }
  return ends_bytes;
}

}  // namespace hetstage::mapreduce
