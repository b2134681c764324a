#include "mapreduce/reducer.hpp"

#include <algorithm>
#include <compare>
#include <utility>

namespace hetstage::mapreduce {
namespace {

/// Beyond this, an associative function is given a key's values in parts.
constexpr std::size_t max_values = 1 << 14;

}  // namespace

void Group::add(Bytes key, Bytes value) {
  if (reducer_.associative && ends_.size() == max_values) {
    bytes_ = reduce(key);
    ends_.push_back(bytes_.size());
  }
  bytes_ += value;
  ends_.push_back(bytes_.size());
}

Bytes Group::reduce(Bytes key) {
  values_.clear();
  for (std::size_t start = 0; const std::size_t end : ends_) {
    values_.emplace_back(bytes_.data() + start, end - start);
    start = end;
  }
  if (reducer_.values == Kind::bytes) {
    std::ranges::sort(values_);
  } else {
    // The bits of negative doubles descend.
    const std::int64_t flipped = reducer_.values == Kind::real ? INT64_MAX : 0;
    std::ranges::sort(values_, {}, [flipped](Bytes value) {
      const auto bits = load<std::int64_t>(value.data());
      return bits ^ (bits >> 63 & flipped);
    });
  }
  result_.clear();
  reducer_.function(key, values_, result_);
  bytes_.clear();
  ends_.clear();
  return result_;
}

}  // namespace hetstage::mapreduce
