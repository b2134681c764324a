#include "base/checksum.hpp"

#include <array>
#include <cstring>

namespace hetstage {
namespace {

constexpr auto crc_table = [] {
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; ++bit)
      table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0x82f63b78;
  }
  return table;
}();

#ifdef __x86_64__
/// Takes the whole words off the front of `bytes`.
[[gnu::target("sse4.2")]] std::uint32_t add_words(std::uint64_t crc, std::string_view& bytes) {
  std::string_view left = bytes;
  for (std::uint64_t word; left.size() >= sizeof word; left.remove_prefix(sizeof word)) {
    std::memcpy(&word, left.data(), sizeof word);
    crc = __builtin_ia32_crc32di(crc, word);
  }
  bytes = left;
  return crc;
}
#endif

}  // namespace

std::uint32_t checksum(std::string_view bytes, std::uint32_t before) {
  std::uint32_t crc = ~before;
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) crc = add_words(crc, bytes);
#endif
  for (const unsigned char byte : bytes) crc = crc_table[(crc ^ byte) & 0xff] ^ crc >> 8;
  return ~crc;
}

}  // namespace hetstage
