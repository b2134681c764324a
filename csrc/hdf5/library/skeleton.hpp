#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "wire/codec.hpp"

namespace hetstage::hdf5 {

/// The bytes of an HDF5 file in memory. It can tell which have changed since it was last asked.
class Skeleton {
 public:
  struct Patch {
    std::uint64_t offset = 0;
    std::string bytes;
    HETSTAGE_FIELDS(offset, bytes)
  };

  Skeleton() = default;
  explicit Skeleton(std::string_view bytes) : bytes_(bytes) {}

  const std::string& bytes() const { return bytes_; }
  std::uint64_t size() const { return bytes_.size(); }

  /// What lies past the end reads as zeros.
  void read(std::uint64_t offset, void* to, std::size_t size_bytes) const;
  void write(std::uint64_t offset, const void* from, std::size_t size_bytes);
  void resize(std::uint64_t size_bytes) { bytes_.resize(size_bytes); }
  void apply(const std::vector<Patch>& patches);

  /// Since the last call. Before the first, everything has changed.
  std::vector<Patch> take_changes();
  std::vector<Patch> whole() const;

  std::uint64_t allocated_bytes = 0;  ///< HDF5 may not have written all that it has allocated.

 private:
  void add_patches(std::vector<Patch>& to, std::uint64_t start, std::uint64_t end) const;

  std::string bytes_;
  std::optional<std::map<std::uint64_t, std::uint64_t>> changed_;  ///< The ends, by the starts.
};

}  // namespace hetstage::hdf5
