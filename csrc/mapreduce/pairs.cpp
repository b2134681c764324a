#include "mapreduce/pairs.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace hetstage::mapreduce {

void Writer::append(Bytes bytes) {
  while (!bytes.empty()) {
    const std::size_t count = std::min(bytes.size(), chunk_bytes - used_);
    std::memcpy(buffer_.data() + used_, bytes.data(), count);
    bytes.remove_prefix(count);
    if ((used_ += count) == chunk_bytes) flush();
  }
}

void Writer::write(Pair pair) {
  for (std::size_t length : {pair.key.size(), pair.value.size()}) {
    for (; length >= 0x80; length >>= 7) buffer_[used_++] = static_cast<char>(length | 0x80);
    buffer_[used_++] = static_cast<char>(length);
  }
  if (used_ >= chunk_bytes) flush();
  append(pair.key);
  append(pair.value);
  ++pairs_;
}

void Writer::flush() {
  flushed_ += used_;
  if (used_ > 0) sink_({buffer_.data(), std::exchange(used_, 0)});
}

void Reader::need_more() {
  if (left_.empty() && (left_ = source_()).empty()) {
    throw std::runtime_error("a run ends in the middle of a pair");
  }
}

std::size_t Reader::length() {
  std::size_t length = 0;
  for (int shift = 0; shift < 63; shift += 7) {
    need_more();
    const auto byte = static_cast<std::uint8_t>(left_[0]);
    left_.remove_prefix(1);
    length |= std::size_t{byte & 0x7fu} << shift;
    if (byte < 0x80) return length;
  }
  throw std::runtime_error("a run holds a length that cannot be");
}

bool Reader::next_slowly(Pair& pair) {
  if (left_.empty() && (left_ = source_()).empty()) return false;
  const std::size_t key_size = length();
  const std::size_t size = key_size + length();
  Bytes both = left_.substr(0, size);
  left_.remove_prefix(both.size());
  if (left_.size() < padding) {
    for (joined_ = both; joined_.size() < size; left_.remove_prefix(both.size())) {
      need_more();
      joined_ += both = left_.substr(0, size - joined_.size());
    }
    both = Bytes(joined_.append(padding, 0)).substr(0, size);
  }
  pair = {both.substr(0, key_size), both.substr(key_size)};
  return true;
}

}  // namespace hetstage::mapreduce
