#include "server/flow/steps/put_table.hpp"

#include "server/core/heap_bytes.hpp"
#include "server/core/interner.hpp"

namespace hetstage::server {

void PutTable::add(Entry entry) {
  const Key key{entry.writer, entry.rank,
                entry.local ? std::uint64_t(entry.local->first_index) : hash_of(entry.box)};
  const Entry* earlier = entry.local ? first_of(entry.writer, entry.rank) : nullptr;
  if (earlier && earlier->transaction != entry.transaction) {
    erase(entries_.lower_bound({entry.writer, entry.rank, 0}),
          entries_.lower_bound({entry.writer, entry.rank + 1, 0}));
  }
  erase(entries_.lower_bound(key), entries_.upper_bound(key));
  if (entry.local) reserve(entry.box);
  if (changes_.journal) changes_.write_later(key_of('l', entry.block), entry);
  const auto directory_bytes = entry.local ? heap_bytes(entry.local->directory) : 0;
  entry.charge.set(heap_bytes_, tree_node_bytes<Entries::value_type> + directory_bytes +
                                    2 * heap_bytes(entry.box.lo));
  entries_.emplace(key, std::move(entry));
}

void PutTable::discard(std::uint32_t writer) {
  erase(entries_.lower_bound({writer, 0, 0}), entries_.lower_bound({writer + 1, 0, 0}));
}

void PutTable::erase(Entries::iterator first, Entries::iterator last) {
  for (auto next = first; changes_.journal && next != last; ++next) {
    changes_.erase_later(key_of('l', next->second.block));
  }
  entries_.erase(first, last);
}

const PutTable::Entry* PutTable::first_of(std::uint32_t writer, int rank) const {
  const auto found = entries_.lower_bound({writer, rank, 0});
  if (found == entries_.end()) return nullptr;
  return found->second.writer == writer && found->second.rank == rank ? &found->second : nullptr;
}

std::vector<wire::ListedPut> PutTable::list(const Group& group) const {
  std::vector<wire::ListedPut> puts;
  for (const auto& [key, one] : entries_) {
    puts.push_back(
        {one.block, one.writer, one.rank, group.hosts.at(one.store), one.box, one.local});
  }
  return puts;
}

// A block with no rows fits any others.
std::optional<Dims> PutTable::joined_shape() const {
  std::optional<Dims> joined;
  for (const auto& [key, entry] : entries_) {
    if (entry.local->is_flat) return std::nullopt;
    const Dims shape = entry.box.shape();
    if (!joined || ((*joined)[0] == 0 && shape[0] > 0)) {
      joined = shape;
    } else if (shape[0] > 0) {
      if (!std::equal(shape.begin() + 1, shape.end(), joined->begin() + 1)) return std::nullopt;
      (*joined)[0] += shape[0];
    }
  }
  return joined;
}

void PutTable::locate(Region& region) const {
  const auto windows = std::exchange(region.windows, {});
  for_each_joined([&](const Entry& entry, const Box& joined) {
    for (const Hyperslab& window : windows) {
      auto part = window.within(joined);
      if (!part) continue;
      part->first[0] += entry.box.lo[0] - joined.lo[0];
      region.windows.push_back(*part);
    }
  });
}

Error unjoinable_error() {
  return {ErrorCode::invalid,
          "its local blocks differ in more than their first extent, so they make no one array. "
          "List them with `blocks`, and get each with `block`."};
}

}  // namespace hetstage::server
