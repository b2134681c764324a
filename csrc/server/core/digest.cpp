#include "server/core/digest.hpp"

#include <cstring>
#include <map>
#include <span>

#include "server/core/json_items.hpp"

namespace hetstage::server {
namespace {

constexpr std::uint64_t word_salt = 0x9e3779b97f4a7c15;

/// The two halves of the product, folded.
constexpr std::uint64_t mix(std::uint64_t word, std::uint64_t key) {
  const auto product = static_cast<unsigned __int128>(word ^ word_salt) * key;
  return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

/// A position's key is the first of these, plus its coordinates weighted by the others.
constexpr auto key_weights = [] {
  std::array<std::uint64_t, max_dims + 1> weights{};
  for (std::uint64_t index = 0, last = word_salt; index < weights.size(); ++index) {
    weights[index] = last = mix(index + 1, last) | 1;
  }
  return weights;
}();

std::uint64_t hash_bytes(const void* bytes, std::size_t size, std::uint64_t key) {
  for (std::size_t at = 0; at < size; at += sizeof key) {
    std::uint64_t word = 0;
    std::memcpy(&word, static_cast<const char*>(bytes) + at, std::min(size - at, sizeof word));
    key += mix(word, key);
  }
  return key;
}

struct Axis {
  std::int64_t count = 1;
  std::int64_t stride_bytes = 0;
  std::uint64_t key_stride = 0;
};

template <class Hash>
Digest sum_over(std::span<const Axis> axes, const std::byte* data, std::uint64_t key, Hash hash) {
  const auto [count, stride_bytes, key_stride] = axes.front();
  Digest sum = 0;
  for (std::int64_t index = 0; index < count; ++index, key += key_stride) {
    const std::byte* at = data + index * stride_bytes;
    sum += axes.size() == 1 ? hash(at, key) : sum_over(axes.subspan(1), at, key, hash);
  }
  return sum;
}

template <std::size_t size>
constexpr auto hash_fixed =
    [](const std::byte* at, std::uint64_t key) { return hash_bytes(at, size, key); };

}  // namespace

Digest digest_elements(const kernels::Source& elements, const Hyperslab& positions,
                       const wire::ElementType& type) {
  std::uint64_t key = key_weights[0];
  std::vector<Axis> axes;
  for (std::size_t axis = 0; axis < positions.count.size(); ++axis) {
    const std::uint64_t weight = key_weights[axis + 1];
    key += positions.first[axis] * weight;
    if (positions.count[axis] == 1) continue;
    axes.push_back({positions.count[axis], elements.strides[axis], positions.step[axis] * weight});
  }
  if (axes.empty()) axes.emplace_back();
  std::ranges::sort(axes, std::greater{}, [](auto& axis) { return std::abs(axis.stride_bytes); });
  const auto sum = [&](auto hash) { return sum_over(axes, elements.data, key, hash); };
  if (!type.members.empty()) {
    return sum([&](const std::byte* at, std::uint64_t hash) {
      for (const auto& field : type.members) {
        hash = hash_bytes(at + field.offset_bytes, field.size_bytes, hash);
      }
      return hash;
    });
  }
  if (type.size_bytes == 8) return sum(hash_fixed<8>);
  if (type.size_bytes == 4) return sum(hash_fixed<4>);
  return sum([&](const std::byte* at, auto hash) { return hash_bytes(at, type.size_bytes, hash); });
}

std::vector<Digest> digest_attrs(const std::vector<std::string>& oldest_first) {
  std::map<std::string_view, std::string_view> merged;
  for (const std::string& object : oldest_first) {
    for_each_json_item(object, [&](auto key, auto value) { merged[key] = value; });
  }
  std::vector<Digest> digests;
  for (const auto& [key, value] : merged) {
    const Digest of_key = hash_bytes(key.data(), key.size(), key_weights[0]);
    digests.push_back(hash_bytes(value.data(), value.size(), of_key));
  }
  std::ranges::sort(digests);
  return digests;
}

}  // namespace hetstage::server
