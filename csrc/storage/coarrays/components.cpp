#include "storage/coarrays/components.hpp"

#include <algorithm>
#include <cstring>
#include <set>

namespace hetstage::coarrays {
namespace {

constexpr std::size_t word_bytes = 8;

Components::Pointers pointers_to(const std::map<std::uint64_t, Bytes>& blocks, Bytes memory) {
  Components::Pointers found;
  if (blocks.empty()) return found;
  const std::uint64_t lowest = blocks.begin()->first, range = blocks.rbegin()->first - lowest;
  for (std::size_t at = 0; at + word_bytes <= memory.size(); at += word_bytes) {
    const std::uint64_t word = word_at(&memory[at]);
    if (word - lowest > range) continue;
    if (const auto block = blocks.find(word); block != blocks.end()) found[at] = block->second;
  }
  return found;
}

}  // namespace

bool Components::contains(const void* byte) const {
  auto after = live_.upper_bound(address(byte));
  if (after == live_.begin()) return false;
  const auto& [start, block] = *--after;
  return address(byte) - start < block.size();
}

Components::Pointers Components::pointers(Bytes memory) const { return pointers_to(live_, memory); }

std::vector<std::byte> Components::pack(const std::vector<Coarray*>& coarrays) const {
  std::map<std::uint64_t, Bytes> reached;
  std::vector<Bytes> unsearched;
  std::size_t size_bytes = 0;
  for (const Coarray* coarray : coarrays) unsearched.push_back(coarray->memory);
  while (!unsearched.empty()) {
    const Pointers found = pointers(unsearched.back());
    unsearched.pop_back();
    for (const auto& [offset, block] : found) {
      if (!reached.emplace(address(block.data()), block).second) continue;
      unsearched.push_back(block);
      size_bytes += 2 * word_bytes + block.size();
    }
  }
  std::vector<std::byte> packed(size_bytes);
  auto out = packed.begin();
  for (const auto& [start, block] : reached) {
    const std::uint64_t head[] = {start, block.size()};
    out = std::ranges::copy(std::as_bytes(std::span(head)), out).out;
    out = std::ranges::copy(block, out).out;
  }
  return packed;
}

void Components::unpack(std::vector<std::byte> packed) {
  packed_ = std::move(packed);
  for (Bytes rest = packed_; rest.size() >= 2 * word_bytes;) {
    const std::uint64_t start = word_at(&rest[0]), size_bytes = word_at(&rest[word_bytes]);
    rest = rest.subspan(2 * word_bytes);
    stored_[start] = rest.first(std::min<std::size_t>(size_bytes, rest.size()));
    rest = rest.subspan(stored_[start].size());
  }
}

bool Components::restore_pointers(Bytes memory, const Pointers& initial) {
  bool has_any = false;
  std::set<const std::byte*> reused;
  std::vector<std::pair<Bytes, Pointers>> pending{{memory, initial}};
  while (!pending.empty()) {
    const auto [holder, before] = std::move(pending.back());
    pending.pop_back();
    for (const auto& [offset, stored] : pointers_to(stored_, holder)) {
      Bytes& block = relocated_[word_at(&holder[offset])];
      if (!block.data()) {
        // OpenCoarrays frees a component only through a token that it has made itself.
        const auto spare = before.find(offset);
        const bool fits = spare != before.end() && spare->second.size() == stored.size() &&
                          reused.insert(spare->second.data()).second;
        block = fits ? spare->second : allocate(stored.size());
        pending.emplace_back(block, fits ? pointers(block) : Pointers());
        std::ranges::copy(stored, block.begin());
      }
      const std::byte* start = block.data();
      std::memcpy(&holder[offset], &start, word_bytes);
      has_any = true;
    }
  }
  return has_any;
}

void Components::drop_packed() {
  stored_.clear();
  relocated_.clear();
  packed_ = std::vector<std::byte>();
}

Bytes Components::allocate(std::size_t size_bytes) {
  std::byte* start = nullptr;
  mpi::check(PMPI(Alloc_mem, mpi::Aint(size_bytes), mpi::abi().info_null, &start));
  mpi::check(PMPI(Win_attach, window_, start, mpi::Aint(size_bytes)));
  attached({start, size_bytes});
  return {start, size_bytes};
}

}  // namespace hetstage::coarrays
