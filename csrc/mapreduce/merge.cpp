#include "mapreduce/merge.hpp"

#include <algorithm>
#include <charconv>
#include <vector>

namespace hetstage::mapreduce {
namespace {

/// A key's first 8 bytes as a number, which settles most comparisons.
std::uint64_t prefix_of(Bytes key) {
  const char* const at = key.data();
  const std::size_t size = key.size();
  const auto byte = [at](std::size_t i) {
    return std::uint64_t{static_cast<std::uint8_t>(at[i])} << 8 * i;
  };
  if (size >= 4) {
    const std::size_t last = std::min<std::size_t>(size, 8) - 4;
    return __builtin_bswap64(load<std::uint32_t>(at) | std::uint64_t{load<std::uint32_t>(at + last)}
                                                           << 8 * last);
  }
  return size == 0 ? 0 : __builtin_bswap64(byte(0) | byte(size / 2) | byte(size - 1));
}

/// A tournament of the streams' next pairs, in which each node remembers its loser.
class Tournament {
 public:
  explicit Tournament(std::span<Reader> readers)
      : readers_(readers), heads_(readers.size()), losers_(readers.size()) {
    for (std::size_t stream = 0; stream < heads_.size(); ++stream) fetch(stream);
    winner_ = play(1);
  }

  bool empty() const { return heads_[winner_].has_ended; }
  const Pair& least() const { return heads_[winner_].pair; }
  std::uint64_t least_prefix() const { return heads_[winner_].prefix; }

  void advance() {
    std::size_t winner = winner_;
    fetch(winner);
    for (std::size_t node = (winner + heads_.size()) / 2; node > 0; node /= 2) {
      const std::size_t swapped =
          (winner ^ losers_[node]) & -std::size_t{beats(losers_[node], winner)};
      losers_[node] ^= swapped;
      winner ^= swapped;
    }
    winner_ = winner;
  }

 private:
  struct Next {
    std::uint64_t prefix;
    Pair pair;
    bool has_ended;
  };

  void fetch(std::size_t stream) {
    Next& head = heads_[stream];
    head.has_ended = !readers_[stream].next(head.pair);
    head.prefix = head.has_ended ? UINT64_MAX : prefix_of(head.pair.key);
  }

  bool beats(std::size_t one, std::size_t other) const {
    const Next &a = heads_[one], &b = heads_[other];
    if (a.prefix != b.prefix) return a.prefix < b.prefix;
    return !a.has_ended && (b.has_ended || a.pair.key < b.pair.key);
  }

  std::size_t play(std::size_t node) {
    if (node >= heads_.size()) return node - heads_.size();
    const std::size_t left = play(2 * node), right = play(2 * node + 1);
    losers_[node] = beats(right, left) ? left : right;
    return beats(right, left) ? right : left;
  }

  std::span<Reader> readers_;
  std::vector<Next> heads_;
  std::vector<std::size_t> losers_;
  std::size_t winner_;
};

}  // namespace

void merge(std::span<Reader> readers, const Reducer& reducer, Merging merging, Writer& writer) {
  if (readers.empty()) return;
  Tournament pairs(readers);
  if (merging == Merging::ordering || (merging == Merging::partial && !reducer.associative)) {
    for (; !pairs.empty(); pairs.advance()) writer.write(pairs.least());
    return;
  }
  Group group(reducer);
  for (std::string copy(16, 0); !pairs.empty();) {
    if (copy.size() < pairs.least().key.size()) copy.resize(pairs.least().key.size());
    const Bytes key(copy.data(), pairs.least().key.copy(copy.data(), copy.size()));
    const auto has_more = [&, prefix = pairs.least_prefix()] {
      pairs.advance();
      return pairs.least_prefix() == prefix && !pairs.empty() && pairs.least().key == key;
    };
    if (reducer.function) {
      do group.add(key, pairs.least().value);
      while (has_more());
      writer.write({key, group.reduce(key)});
      continue;
    }
    std::int64_t number = number_in(pairs.least().value);
    while (has_more()) number = reducer.fold(number, number_in(pairs.least().value));
    if (key.size() <= 16) {
      writer.write_short(key.data(), key.size(), number);
    } else {
      writer.write_number(key, number);
    }
  }
}

void format(Reader& reader, Kind keys, Kind values, Writer& writer) {
  char text[32];
  const auto append = [&](auto number) {
    writer.append({text, std::to_chars(text, std::end(text), number).ptr});
  };
  for (Pair pair; reader.next(pair);) {
    keys == Kind::integer ? append(integer_in_key(pair.key)) : writer.append(pair.key);
    writer.append("\t");
    if (values == Kind::integer) append(number_in(pair.value));
    if (values == Kind::real) append(std::bit_cast<double>(number_in(pair.value)));
    if (values == Kind::bytes) writer.append(pair.value);
    writer.append("\n");
  }
}

}  // namespace hetstage::mapreduce
