#pragma once

// An extended attribute that records how a file was divided among the ranks, so that a run with
// other sizes is refused. docs/windows.md has the format.

#include <vector>

#include "storage/extent.hpp"
#include "storage/windows/part.hpp"

namespace hetstage::windows {

class LayoutStamp {
 public:
  /// The stamp for the file of `own`, which has some bytes on storage and is one of `all_parts`.
  LayoutStamp(const Part& own, const std::vector<Part>& all_parts);

  /// The offsets of the first byte of all parts in that file, and past the last.
  std::size_t start() const { return start_; }
  std::size_t end() const { return end_; }

  /// False if the file has no stamp for this range. Throws if it has a different one.
  bool matches(const storage::Extent& file) const;
  void write_to(storage::Extent& file) const;

 private:
  std::string name() const;

  std::size_t start_, end_ = 0;
  std::string sizes_, value_;
};

}  // namespace hetstage::windows
