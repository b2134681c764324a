#include "mapreduce/merge.hpp"

#include <algorithm>
#include <charconv>
#include <vector>

#include "mapreduce/entries.hpp"

namespace hetstage::mapreduce {
namespace {

using Order = unsigned __int128;

/// A tournament of the streams' next pairs, in which each node remembers its loser.
class Tournament {
 public:
  explicit Tournament(std::span<Reader> readers)
      : readers_(readers), pairs_(readers.size()), losers_(readers.size()), winner_(play(1)) {}

  bool empty() const { return winner_.order() == ended; }
  const Pair& least() const { return pairs_[winner_.stream]; }
  /// Of the least key's prefix: equal for equal keys, and for few others.
  Order min_order() const { return winner_.order(); }

  void advance() {
    Player winner = fetch(winner_.stream);
    for (std::size_t node = (winner.stream + pairs_.size()) / 2; node > 0; node /= 2) {
      // No branch could predict who wins.
      Player& loser = losers_[node];
      const auto swap = [mask = -std::uint64_t{beats(loser, winner)}](auto& a, auto& b) {
        const std::uint64_t difference = (a ^ b) & mask;
        a ^= difference;
        b ^= difference;
      };
      swap(loser.high, winner.high);
      swap(loser.low, winner.low);
      swap(loser.stream, winner.stream);
    }
    winner_ = winner;
  }

 private:
  /// Sorts after every prefix.
  static constexpr Order ended = ~Order{0};

  struct Player {
    std::uint64_t high, low, stream;

    Order order() const { return Order{high} << 64 | low; }
  };

  Player fetch(std::size_t stream) {
    Pair& pair = pairs_[stream];
    const Order order =
        readers_[stream].next(pair) ? KeyPrefix::of_padded(pair.key).order() : ended;
    return {static_cast<std::uint64_t>(order >> 64), static_cast<std::uint64_t>(order), stream};
  }

  bool beats(const Player& a, const Player& b) const {
    if (static_cast<std::uint8_t>(a.low) == KeyPrefix::long_tag && a.order() == b.order())
        [[unlikely]] {
      return pairs_[a.stream].key < pairs_[b.stream].key;
    }
    return a.order() < b.order();
  }

  Player play(std::size_t node) {
    if (node >= pairs_.size()) return fetch(node - pairs_.size());
    const Player left = play(2 * node), right = play(2 * node + 1);
    losers_[node] = beats(right, left) ? left : right;
    return beats(right, left) ? right : left;
  }

  std::span<Reader> readers_;
  std::vector<Pair> pairs_;
  std::vector<Player> losers_;
  Player winner_;
};

}  // namespace

void merge(std::span<Reader> readers, const Reducer& reducer, MergeMode mode, Writer& writer) {
  if (readers.empty()) return;
  Tournament pairs(readers);
  if (mode == MergeMode::ordering || (mode == MergeMode::partial && !reducer.associative)) {
    for (; !pairs.empty(); pairs.advance()) writer.write_padded(pairs.least());
    return;
  }
  Group group(reducer);
  for (std::string long_key; !pairs.empty();) {
    const KeyPrefix prefix = KeyPrefix::of_padded(pairs.least().key);
    const bool is_long = prefix.tag() == KeyPrefix::long_tag;
    if (is_long) long_key = pairs.least().key;
    const Bytes key = is_long ? Bytes(long_key) : Bytes(prefix.bytes(), prefix.tag() - 1);
    const auto has_more = [&] {
      pairs.advance();
      return pairs.min_order() == prefix.order() && (!is_long || pairs.least().key == key);
    };
    if (reducer.function) {
      do group.add(key, pairs.least().value);
      while (has_more());
      writer.write({key, group.reduce(key)});
      continue;
    }
    std::int64_t number = padded_number_in(pairs.least().value);
    while (has_more()) number = reducer.fold(number, padded_number_in(pairs.least().value));
    is_long ? writer.write_number(key, number) : writer.write_short(key.data(), key.size(), number);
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
