#pragma once

// Pairs as bytes, in windows and checkpoints alike: two lengths in LEB128, the key, the value.

#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>

namespace hetstage::mapreduce {

static_assert(std::endian::native == std::endian::little);

using Bytes = std::string_view;

struct Pair {
  Bytes key, value;
};

template <class Number>
Number load(const char* at) {
  Number number;
  std::memcpy(&number, at, sizeof number);
  return number;
}

template <class Number>
Bytes bytes_of(const Number& number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// A number is 8 bytes, least first, of which those that only repeat the sign may be left out.
inline std::int64_t number_in(Bytes value) {
  if (value.size() >= 8) return load<std::int64_t>(value.data());
  if (value.size() == 1) return static_cast<std::int8_t>(value[0]);
  std::int64_t number = value.empty() || static_cast<std::int8_t>(value.back()) >= 0 ? 0 : -1;
  for (auto byte = value.rbegin(); byte != value.rend(); ++byte) {
    number = number << 8 | static_cast<std::uint8_t>(*byte);
  }
  return number;
}

/// The same, of a value that is not empty and at which 8 bytes can be read.
inline std::int64_t padded_number_in(Bytes value) {
  const int unused_bits = (64 - 8 * value.size()) & 63;
  return load<std::int64_t>(value.data()) << unused_bits >> unused_bits;
}

inline std::size_t significant_bytes(std::int64_t number) {
  return std::bit_width(static_cast<std::uint64_t>(number ^ number >> 63)) / 8 + 1;
}

/// Integer keys sort as their bytes do: most significant first, with the sign bit flipped.
inline std::uint64_t integer_key(std::int64_t number) {
  return __builtin_bswap64(static_cast<std::uint64_t>(number) ^ 1ull << 63);
}

inline std::int64_t integer_in_key(Bytes key) {
  return static_cast<std::int64_t>(__builtin_bswap64(load<std::uint64_t>(key.data())) ^ 1ull << 63);
}

/// Gathers bytes, and hands them on in chunks.
class Writer {
 public:
  using Sink = std::function<void(Bytes)>;

  explicit Writer(Sink sink) : sink_(std::move(sink)), buffer_(chunk_bytes + slack_bytes, 0) {}

  void append(Bytes bytes);
  void write(Pair pair);

  /// A pair from a `Reader`.
  void write_padded(Pair pair) {
    if ((pair.key.size() | pair.value.size()) >= 16) return write(pair);
    char* at = buffer_.data() + used_;
    at[0] = static_cast<char>(pair.key.size());
    at[1] = static_cast<char>(pair.value.size());
    std::memcpy(at + 2, pair.key.data(), 16);
    std::memcpy(at + 2 + pair.key.size(), pair.value.data(), 16);
    used_ += 2 + pair.key.size() + pair.value.size();
    ++pairs_;
    if (used_ >= chunk_bytes) flush();
  }

  /// `key` has at most 16 bytes, and 16 can be read there.
  void write_short(const char* key, std::size_t key_size, std::int64_t number) {
    char* at = buffer_.data() + used_;
    const std::size_t value_size = significant_bytes(number);
    at[0] = static_cast<char>(key_size);
    at[1] = static_cast<char>(value_size);
    std::memcpy(at + 2, key, 16);
    std::memcpy(at + 2 + key_size, &number, 8);
    used_ += 2 + key_size + value_size;
    ++pairs_;
    if (used_ >= chunk_bytes) flush();
  }

  void write_number(Bytes key, std::int64_t number) {
    write({key, bytes_of(number).substr(0, significant_bytes(number))});
  }

  /// Must follow the last write.
  void flush();

  std::uint64_t size_bytes() const { return flushed_ + used_; }
  std::uint64_t pairs() const { return pairs_; }

 private:
  static constexpr std::size_t chunk_bytes = 256 << 10, slack_bytes = 64;

  Sink sink_;
  std::string buffer_;
  std::size_t used_ = 0;  ///< Less than `chunk_bytes` between calls.
  std::uint64_t flushed_ = 0, pairs_ = 0;
};

/// Finds the pairs in chunks that are cut anywhere.
class Reader {
 public:
  /// Gives the next chunk, which lasts until the next call; an empty one at the end.
  using Source = std::function<Bytes()>;

  static constexpr std::size_t padding = 16;

  explicit Reader(Source source) : source_(std::move(source)) {}

  /// False at the end. The pair lasts until the next call, and `padding` bytes after it can be
  /// read.
  bool next(Pair& pair) {
    if (left_.size() >= 2) {
      const std::size_t key_size = static_cast<std::uint8_t>(left_[0]);
      const std::size_t value_size = static_cast<std::uint8_t>(left_[1]);
      if ((key_size | value_size) < 0x80 && 2 + key_size + value_size + padding <= left_.size()) {
        pair = {{left_.data() + 2, key_size}, {left_.data() + 2 + key_size, value_size}};
        left_.remove_prefix(2 + key_size + value_size);
        return true;
      }
    }
    return next_slowly(pair);
  }

 private:
  bool next_slowly(Pair& pair);
  void need_more();
  std::size_t length();

  Source source_;
  Bytes left_;
  std::string joined_;  ///< A pair that spans chunks, or is near the end of one.
};

}  // namespace hetstage::mapreduce
