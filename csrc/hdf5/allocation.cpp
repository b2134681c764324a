#include "hdf5/allocation.hpp"

#include <bit>
#include <vector>

#include "hdf5/descriptors.hpp"

namespace hetstage::hdf5 {
namespace {

constexpr Size fill_value_message = 5, continuation_message = 16;
constexpr Size message_is_shared = 2;
constexpr Size signature_bytes = 4, checksum_bytes = 4;

Size number_at(int fd, Size address, std::size_t size_bytes) {
  static_assert(std::endian::native == std::endian::little);
  Size number = 0;
  read_at(fd, address, &number, std::min(size_bytes, sizeof number));
  return number;
}

/// Jenkins' lookup3, with which HDF5 seals its metadata.
std::uint32_t checksum_at(int fd, Size address, std::size_t size_bytes) {
  std::vector<std::uint32_t> words((size_bytes + 11) / 12 * 3);
  read_at(fd, address, words.data(), size_bytes);
  const std::uint32_t seed = 0xdeadbeef + size_bytes;
  std::array<std::uint32_t, 3> state{seed, seed, seed};
  for (std::size_t at = 0; at < words.size(); at += 3) {
    for (int n = 0; n < 3; ++n) state[n] += words[at + n];
    if (at + 3 == words.size()) break;
    for (int n = 0; const int bits : {4, 6, 8, 16, 19, 4}) {
      auto &own = state[n % 3], &next = state[(n + 1) % 3], &last = state[(n + 2) % 3];
      own = (own - last) ^ std::rotl(last, bits);
      last += next;
      ++n;
    }
  }
  for (int n = 0; const int bits : {14, 11, 25, 16, 4, 14, 24}) {
    auto &own = state[(n + 2) % 3], &last = state[(n + 1) % 3];
    own = (own ^ last) - std::rotl(last, bits);
    ++n;
  }
  return state[2];
}

/// An object's header: blocks of messages, each behind its type, size and flags.
class ObjectHeader {
 public:
  struct Block {
    Size start, messages, end;  ///< A checksum, if there is one, is of all that, and follows it.
  };
  struct Message {
    Block block;
    Size type, flags, data;
  };

  ObjectHeader(int fd, Size address) : fd_(fd), is_old_(number_at(fd, address, 1) == 1) {
    std::vector<Block> blocks{first_block(address)};
    const std::size_t type_bytes = is_old_ ? 2 : 1;
    for (std::size_t n = 0; n < blocks.size(); ++n) {
      const Block block = blocks[n];
      for (Size at = block.messages; at + message_prefix_bytes_ <= block.end;) {
        const Message& message = messages_.emplace_back(
            Message{block, number_at(fd, at, type_bytes), number_at(fd, at + type_bytes + 2, 1),
                    at + message_prefix_bytes_});
        if (message.type == continuation_message) blocks.push_back(further_block(message.data));
        at = message.data + number_at(fd, at + type_bytes, 2);
      }
    }
  }

  const std::vector<Message>& messages() const { return messages_; }

  void set_byte(const Message& message, Size offset, std::uint8_t value) const {
    write_at(fd_, message.data + offset, &value, 1);
    if (is_old_) return;
    const auto sum = checksum_at(fd_, message.block.start, message.block.end - message.block.start);
    write_at(fd_, message.block.end, &sum, checksum_bytes);
  }

 private:
  Block first_block(Size address) {
    if (is_old_) return {address, address + 16, address + 16 + number_at(fd_, address + 8, 4)};
    constexpr Size has_creation_order = 4, has_attribute_limits = 16, has_times = 32;
    const Size flags = number_at(fd_, address + 5, 1), length_bytes = Size{1} << (flags & 3);
    const Size length =
        address + 6 + (flags & has_times ? 16 : 0) + (flags & has_attribute_limits ? 4 : 0);
    message_prefix_bytes_ = flags & has_creation_order ? 6 : 4;
    const Size messages = length + length_bytes;
    return {address, messages, messages + number_at(fd_, length, length_bytes)};
  }

  /// The superblock says how wide the address and the length at `at` are.
  Block further_block(Size at) const {
    const Size widths = number_at(fd_, 8, 1) < 2 ? 13 : 9;
    const Size address_bytes = number_at(fd_, widths, 1);
    const Size start = number_at(fd_, at, address_bytes);
    const Size end = start + number_at(fd_, at + address_bytes, number_at(fd_, widths + 1, 1));
    return is_old_ ? Block{start, start, end}
                   : Block{start, start + signature_bytes, end - checksum_bytes};
  }

  int fd_;
  bool is_old_;  ///< Version 1, which has no signatures and no checksums.
  Size message_prefix_bytes_ = 8;
  std::vector<Message> messages_;
};

}  // namespace

bool has_early_chunks_in_parallel(Hid creation) {
  return h5().H5Pget_layout(creation) == Storage::chunked && h5().H5Pget_nfilters(creation) == 0;
}

void mark_as_allocated_early(int fd, Size address) {
  const ObjectHeader header(fd, address);
  for (const auto& message : header.messages()) {
    if (message.type != fill_value_message || message.flags & message_is_shared) continue;
    // In every version of the message, the time is in the low two bits of its second byte.
    header.set_byte(message, 1, (number_at(fd, message.data + 1, 1) & ~3) | early_allocation);
  }
}

}  // namespace hetstage::hdf5
