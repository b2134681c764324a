#include "hdf5/library/file_format.hpp"

#include <bit>
#include <vector>

#include "hdf5/service/file_io.hpp"

namespace hetstage::hdf5 {
namespace {

constexpr Size continuation_message = 16;
constexpr Size message_is_shared = 2;
constexpr Size signature_bytes = 4, checksum_bytes = 4;

Size number_at(const ReadBytes& read, Size address, std::size_t size_bytes) {
  static_assert(std::endian::native == std::endian::little);
  Size number = 0;
  read(address, &number, std::min(size_bytes, sizeof number));
  return number;
}

/// Jenkins' lookup3, with which HDF5 seals its metadata.
std::uint32_t checksum_at(const Skeleton& image, Size address, std::size_t size_bytes) {
  std::vector<std::uint32_t> words((size_bytes + 11) / 12 * 3);
  image.read(address, words.data(), size_bytes);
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

/// Writes the checksum of the bytes from `start` to `end` behind them. They all count as changed.
void write_checksum(Skeleton& image, Size start, Size end) {
  std::string sealed = image.bytes().substr(start, end - start);
  wire::encode(sealed, checksum_at(image, start, end - start));
  image.write(start, sealed.data(), sealed.size());
}

/// Where a superblock has its fields.
struct Superblock {
  explicit Superblock(const ReadBytes& read)
      : version(number_at(read, 8, 1)),
        address_bytes(number_at(read, version < 2 ? 13 : 9, 1)),
        length_bytes(number_at(read, version < 2 ? 14 : 10, 1)) {}

  Size flags() const { return version < 2 ? 20 : 11; }
  /// Of the base, the extension, the file's end and the root, in this order.
  Size address(int index) const {
    return (version < 2 ? 24 + 4 * version : 12) + index * address_bytes;
  }

  Size version, address_bytes, length_bytes;
};

/// An object's header: blocks of messages, each behind its type, size and flags.
class ObjectHeader {
 public:
  struct Block {
    Size start, messages, end;  ///< A checksum, if there is one, is of all that, and follows it.
  };
  struct Message {
    Block block;
    Size type, flags, data, size_bytes;
  };

  ObjectHeader(const ReadBytes& read, Size address)
      : read_(read), is_old_(number_at(read, address, 1) == 1) {
    std::vector<Block> blocks{first_block(address)};
    const std::size_t type_bytes = is_old_ ? 2 : 1;
    for (std::size_t n = 0; n < blocks.size(); ++n) {
      const Block block = blocks[n];
      for (Size at = block.messages; at + message_prefix_bytes_ <= block.end;) {
        const Message& message = messages_.emplace_back(
            Message{block, number_at(read, at, type_bytes), number_at(read, at + type_bytes + 2, 1),
                    at + message_prefix_bytes_, number_at(read, at + type_bytes, 2)});
        if (message.type == continuation_message) blocks.push_back(further_block(message.data));
        at = message.data + message.size_bytes;
      }
    }
  }

  const Message* find(HeaderMessage::Type type) const {
    const auto found = std::ranges::find(messages_, static_cast<Size>(type), &Message::type);
    return found == messages_.end() || found->flags & message_is_shared ? nullptr : &*found;
  }

  bool has_checksums() const { return !is_old_; }

 private:
  Block first_block(Size address) {
    if (is_old_) return {address, address + 16, address + 16 + number_at(read_, address + 8, 4)};
    constexpr Size has_creation_order = 4, has_attribute_limits = 16, has_times = 32;
    const Size flags = number_at(read_, address + 5, 1), length_bytes = Size{1} << (flags & 3);
    const Size length =
        address + 6 + (flags & has_times ? 16 : 0) + (flags & has_attribute_limits ? 4 : 0);
    message_prefix_bytes_ = flags & has_creation_order ? 6 : 4;
    const Size messages = length + length_bytes;
    return {address, messages, messages + number_at(read_, length, length_bytes)};
  }

  Block further_block(Size at) const {
    const auto [version, address_bytes, length_bytes] = Superblock(read_);
    const Size start = number_at(read_, at, address_bytes);
    const Size end = start + number_at(read_, at + address_bytes, length_bytes);
    return is_old_ ? Block{start, start, end}
                   : Block{start, start + signature_bytes, end - checksum_bytes};
  }

  ReadBytes read_;
  bool is_old_;  ///< Version 1, which has no signatures and no checksums.
  Size message_prefix_bytes_ = 8;
  std::vector<Message> messages_;
};

}  // namespace

ReadBytes reading(const Skeleton& image) { return std::bind_front(&Skeleton::read, &image); }
ReadBytes reading(int fd) { return std::bind_front(read_at, fd); }

void mark_as_closed(Skeleton& image, Size end) {
  const Superblock superblock(reading(image));
  const std::array<Size, 4> wide_end{end};
  image.write(superblock.flags(), "", 1);
  image.write(superblock.address(2), &wide_end,
              std::min(superblock.address_bytes, sizeof wide_end));
  if (superblock.version >= 2) write_checksum(image, 0, superblock.address(4));
}

bool has_superblock_extension(const Skeleton& image) {
  const Superblock superblock(reading(image));
  const std::string undefined(superblock.address_bytes, '\xff');
  return image.bytes().substr(superblock.address(1), undefined.size()) != undefined;
}

std::optional<HeaderMessage> find_message(const ReadBytes& read, Size address,
                                          HeaderMessage::Type type) {
  const ObjectHeader header(read, address);
  const auto* message = header.find(type);
  if (!message) return std::nullopt;
  HeaderMessage found{message->data, std::string(message->size_bytes, 0)};
  read(found.offset, found.bytes.data(), found.bytes.size());
  return found;
}

void set_message(Skeleton& image, Size address, HeaderMessage::Type type, std::string_view bytes) {
  const ObjectHeader header(reading(image), address);
  const auto* message = header.find(type);
  if (!message) refuse("a dataset's header lacks a message.");
  image.write(message->data, bytes.data(), std::min(bytes.size(), message->size_bytes));
  if (header.has_checksums()) write_checksum(image, message->block.start, message->block.end);
}

bool has_early_chunks_in_parallel(Hid creation) {
  return h5().H5Pget_layout(creation) == StorageLayout::chunked &&
         h5().H5Pget_nfilters(creation) == 0;
}

void mark_as_allocated_early(Skeleton& image, Size address) {
  auto fill = find_message(reading(image), address, HeaderMessage::Type::fill_value);
  if (!fill) return;
  // In every version of the message, the time is in the low two bits of its second byte.
  fill->bytes.at(1) = (fill->bytes.at(1) & ~3) | early_allocation;
  set_message(image, address, HeaderMessage::Type::fill_value, fill->bytes);
}

}  // namespace hetstage::hdf5
