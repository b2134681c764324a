#pragma once

#include "storage/windows/folder.hpp"

namespace hetstage::windows {

/// 64-bit FNV-1a. Its values are stored with files.
std::uint64_t fnv1a(std::string_view bytes);

/// Which bytes of an allocation are on storage.
struct Part {
  std::size_t size = 0;
  std::size_t stored_start = 0;
  std::size_t stored_size = 0;
  /// In the file.
  std::size_t offset = 0;
  /// Equal for equal paths.
  std::uint64_t file = 0;

  Part() = default;
  Part(const Request& request, std::size_t size);

  /// How far into a page its first byte must lie.
  std::size_t page_offset() const { return stored_size ? offset % page_bytes() : 0; }
};

}  // namespace hetstage::windows
