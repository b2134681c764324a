#include "mapreduce/entries.hpp"

#include <array>
#include <numeric>
#include <utility>

namespace hetstage::mapreduce {
namespace {

constexpr std::size_t few = 24;

bool before(const Entry& a, const Entry& b) {
  if (a.prefix != b.prefix) return a.prefix.order() < b.prefix.order();
  return a.is_long() && a.key() < b.key();
}

/// `to` may be `from`.
void insert_all(const Entry* from, Entry* to, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const Entry entry = from[i];
    std::size_t at = i;
    for (; at > 0 && before(entry, to[at - 1]); --at) to[at] = to[at - 1];
    to[at] = entry;
  }
}

/// A radix sort from the prefix's byte `depth` on. The result is in `home`, which is `from` or
/// `other`.
void sort(Entry* from, Entry* other, Entry* home, std::size_t count, std::size_t depth) {
  if (count <= few) return insert_all(from, home, count);
  for (; depth < sizeof(KeyPrefix); ++depth) {
    const auto digit = [depth](const Entry& entry) {
      return static_cast<std::uint8_t>(entry.prefix.bytes()[depth]);
    };
    std::array<std::size_t, 256> places{};
    std::uint8_t least = 0xff, most = 0;
    for (const Entry& entry : std::span(from, count)) {
      ++places[digit(entry)];
      least = std::min(least, digit(entry));
      most = std::max(most, digit(entry));
    }
    if (least == most) continue;
    const std::span used(places.data() + least, places.data() + most + 1);
    std::exclusive_scan(used.begin(), used.end(), used.begin(), std::size_t{0});
    for (const Entry& entry : std::span(from, count)) other[places[digit(entry)]++] = entry;
    for (std::size_t start = 0; const std::size_t end : used) {
      if (end > start) sort(other + start, from + start, home + start, end - start, depth + 1);
      start = end;
    }
    return;
  }
  if (from->is_long()) std::sort(from, from + count, before);
  if (from != home) std::copy_n(from, count, home);
}

}  // namespace

std::vector<std::size_t> sort_into_buckets(std::span<Entry> entries, Entry* spare,
                                           std::size_t buckets) {
  const auto bucket = [buckets](const Entry& entry) {
    return (Hasher{}(entry)*Hasher{}.first >> 32) * buckets >> 32;
  };
  std::vector<std::size_t> places(buckets);
  for (const Entry& entry : entries) ++places[bucket(entry)];
  std::exclusive_scan(places.begin(), places.end(), places.begin(), std::size_t{0});
  for (const Entry& entry : entries) spare[places[bucket(entry)]++] = entry;
  for (std::size_t start = 0; const std::size_t end : places) {
    sort(spare + start, entries.data() + start, spare + start, end - start, 0);
    start = end;
  }
  return places;
}

}  // namespace hetstage::mapreduce
