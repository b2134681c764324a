#pragma once

// What a file remembers of the ranges that were allocated in it together, so that a run with other
// sizes is not given their bytes. docs/windows.md has the format.

#include <vector>

#include "storage/extent.hpp"
#include "storage/windows/part.hpp"

namespace hetstage::windows {

class LayoutStamp {
 public:
  /// For the file of `own`, which has some bytes on storage and is one of `all_parts`.
  LayoutStamp(const Part& own, const std::vector<Part>& all_parts);

  /// Of the team's first byte in that file, and past its last.
  std::size_t start() const { return start_; }
  std::size_t end() const { return end_; }

  /// Whether the file has this very note. Throws if it has another in its place.
  bool matches(const storage::Extent& file) const;
  void write_to(storage::Extent& file) const;

 private:
  std::string name() const;

  std::size_t start_, end_ = 0;
  std::string sizes_, value_;
};

}  // namespace hetstage::windows
