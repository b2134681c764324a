#include "hdf5/library/skeleton.hpp"

#include <algorithm>

namespace hetstage::hdf5 {

void Skeleton::read(std::uint64_t offset, void* to, std::size_t size_bytes) const {
  char* const first = static_cast<char*>(to);
  const std::size_t copied = offset < size() ? bytes_.copy(first, size_bytes, offset) : 0;
  std::fill(first + copied, first + size_bytes, 0);
}

void Skeleton::write(std::uint64_t offset, const void* from, std::size_t size_bytes) {
  if (offset > size()) resize(offset);
  bytes_.replace(offset, size_bytes, static_cast<const char*>(from), size_bytes);
  if (!changed_) return;
  std::uint64_t& end = (*changed_)[offset];
  end = std::max(end, offset + size_bytes);
}

void Skeleton::apply(const std::vector<Patch>& patches) {
  for (const auto& [offset, bytes] : patches) write(offset, bytes.data(), bytes.size());
}

std::vector<Skeleton::Patch> Skeleton::take_changes() {
  if (!changed_) return changed_.emplace(), whole();
  std::vector<Patch> patches;
  for (auto next = changed_->begin(); next != changed_->end();) {
    auto [start, end] = *next++;
    for (; next != changed_->end() && next->first <= end; ++next) end = std::max(end, next->second);
    add_patches(patches, start, std::min(end, size()));
  }
  changed_->clear();
  return patches;
}

std::vector<Skeleton::Patch> Skeleton::whole() const {
  std::vector<Patch> patches;
  add_patches(patches, 0, size());
  return patches;
}

void Skeleton::add_patches(std::vector<Patch>& to, std::uint64_t start, std::uint64_t end) const {
  constexpr std::uint64_t most_bytes = 1 << 30;  // The codec counts in 32 bits.
  for (; start < end; start += most_bytes) {
    to.push_back({start, bytes_.substr(start, std::min(end - start, most_bytes))});
  }
}

}  // namespace hetstage::hdf5
