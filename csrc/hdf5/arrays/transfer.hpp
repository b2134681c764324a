#pragma once

#include "hdf5/arrays/array.hpp"
#include "hdf5/library/dataspace.hpp"

namespace hetstage::hdf5 {

/// The arguments of a read or write, with no H5S_ALL left.
struct IoRequest {
  Hid memory_type, memory_space, file_space, transfer;
  void* buffer;
};

/// A transfer list's data transform. Empty if it has none.
std::string transform_of(Hid transfer);

/// Throws unless a request selects as many elements on both sides.
void check_counts(std::int64_t in_file, std::int64_t in_memory);

/// One read or write of a staged dataset. Evenly spaced elements of the file's own type take one
/// copy; the rest is packed first, and converted by HDF5.
class Transfer {
 public:
  /// Reads what the skeleton has of some elements.
  using ReadSkeleton = std::function<void(Hid type, const Hyperslab&, void* packed)>;

  /// Throws unless the request fits a dataset of this shape.
  Transfer(Array& array, Id type, const Dims& shape, ReadSkeleton read_skeleton,
           const IoRequest& request);

  void read();
  /// If other ranks write to the dataset too, no element but those selected may be put.
  /// Elements that need no packing are given to `put_directly`, in the request's buffer.
  void write(bool shared, const PutFunction& put_directly);

 private:
  void fetch(const Hyperslab& what, std::byte* packed);
  void fetch_selected(std::byte* packed);
  void store_selected(std::byte* packed, bool shared);
  double bounds_bytes() const;
  /// With more boxes than this, one get of the bounding box is quicker than one for each.
  std::int64_t most_boxes() const;
  /// Whether to work in a copy of the selection's bounds, and not run by run.
  bool should_copy_bounds() const;
  void convert(bool writes, std::byte* packed, std::byte* background) const;
  StridedView memory() const;

  Array& array_;
  Id type_;
  ReadSkeleton read_skeleton_;
  IoRequest request_;
  SpaceSelection in_file_, in_memory_;
  std::int64_t file_bytes_, memory_bytes_;  ///< Of an element.
  std::string transform_;
  bool converts_, has_members_;
};

}  // namespace hetstage::hdf5
