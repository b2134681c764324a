#include "storage/coarrays/digest.hpp"

#include <bit>
#include <cstring>

namespace hetstage::coarrays {
namespace {

constexpr std::uint64_t prime1 = 0x9E3779B185EBCA87, prime2 = 0xC2B2AE3D27D4EB4F,
                        prime3 = 0x165667B19E3779F9, prime4 = 0x85EBCA77C2B2AE63,
                        prime5 = 0x27D4EB2F165667C5;

std::uint64_t mix(std::uint64_t lane, std::uint64_t word) {
  return std::rotl(lane + word * prime2, 31) * prime1;
}

}  // namespace

std::uint64_t digest(std::span<const std::byte> bytes) {
  const std::byte *at = bytes.data(), *end = at + bytes.size();
  std::uint64_t sum = prime5;
  if (end - at >= 32) {
    std::uint64_t a = prime1 + prime2, b = prime2, c = 0, d = -prime1;
    for (; end - at >= 32; at += 32) {
      __builtin_prefetch(at + 2048);
      a = mix(a, word_at(at)), b = mix(b, word_at(at + 8));
      c = mix(c, word_at(at + 16)), d = mix(d, word_at(at + 24));
    }
    sum = std::rotl(a, 1) + std::rotl(b, 7) + std::rotl(c, 12) + std::rotl(d, 18);
    for (const std::uint64_t lane : {a, b, c, d}) sum = (sum ^ mix(0, lane)) * prime1 + prime4;
  }
  sum += bytes.size();
  for (; end - at >= 8; at += 8) sum = std::rotl(sum ^ mix(0, word_at(at)), 27) * prime1 + prime4;
  if (std::uint32_t half; end - at >= 4) {
    std::memcpy(&half, at, sizeof half);
    sum = std::rotl(sum ^ half * prime1, 23) * prime2 + prime3;
    at += 4;
  }
  for (; at < end; ++at) sum = std::rotl(sum ^ std::uint64_t(*at) * prime5, 11) * prime1;
  sum = (sum ^ sum >> 33) * prime2;
  sum = (sum ^ sum >> 29) * prime3;
  return sum ^ sum >> 32;
}

}  // namespace hetstage::coarrays
