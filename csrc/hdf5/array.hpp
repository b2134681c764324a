#pragma once

#include <functional>

#include "geometry/mosaic.hpp"
#include "hdf5/loans.hpp"

namespace hetstage::hdf5 {

/// A staged dataset of a closed file.
struct StoredArray {
  std::uint64_t address = 0;  ///< Of the dataset, in the skeleton.
  std::string dtype;
  Source source;
  std::vector<Box> boxes;  ///< Those that have been written, and all that the source has.
  HETSTAGE_FIELDS(address, dtype, source, boxes)
};

/// What a file knows of objects that no path may lead to.
struct Unnamed {
  /// An object that the program keeps alive with H5Oincr_refcount, if `count` is above 0.
  struct Pin {
    std::uint64_t address = 0;
    std::int64_t count = 0;
    HETSTAGE_FIELDS(address, count)
  };

  std::vector<Pin> pins;
  /// Staged datasets that a close has taken for deleted. Only a circle of groups can keep one.
  std::vector<std::uint64_t> lost;
  HETSTAGE_FIELDS(pins, lost)
};

/// The staged elements of one dataset, which lie over whatever its skeleton holds: the fill value,
/// as a rule. A closed file's elements never change, so what overwrites them goes to a new source,
/// and closing brings all into one again.
class Array {
 public:
  /// Writes go to `source`.
  Array(std::string dtype, Source source);
  /// Writes go to `overlay`; but if this is the only writer, those that only add go to the stored.
  Array(const StoredArray& stored, Source overlay, bool only_writer);

  const std::string& dtype() const { return dtype_; }
  const std::vector<Source>& sources() const { return sources_; }
  std::int64_t element_bytes() const { return size_of_dtype(dtype_); }
  bool empty() const { return empty_; }
  bool covers(const Lattice& what) const { return tiles_.covered(what) == what.volume(); }
  /// What has been written, in as few boxes as is easy. Each is from the source `owner`.
  std::vector<Mosaic::Tile> tiles() const;

  /// Leaves alone the elements of `to` that have not been written.
  void read(const Lattice& what, const Elements& to) const;
  /// With `loans`, the write is shallow.
  void write(const Box& box, const Elements& from, Loans* loans = nullptr);
  /// Visits all that has been written, in dense copies of a modest size.
  void each_slab(const std::function<void(const Box&, void*)>& visit) const;
  /// Learns what other ranks have written.
  void catch_up();
  /// Forgets all that is outside `kept`, which may be nothing. Writes go on in `next`.
  void cut(const std::optional<Box>& kept, Source next);
  /// Completes the steps that this process has put with no shape.
  void finish();

  /// The source, if one is exactly a dataset of this shape, holes apart.
  const Source* whole_source(const Dims& shape) const;
  const Box& bounds() const { return bounds_; }

 private:
  void lay(const Box& box, std::size_t source);

  std::string dtype_;
  std::vector<Source> sources_;  ///< The last takes the writes.
  std::vector<bool> put_to_;
  Mosaic tiles_;
  std::optional<Mosaic> closed_;  ///< What the first source had, while more may be added to it.
  bool empty_ = true;
  Box bounds_;
  std::size_t first_uncut_ = 0;  ///< Earlier sources hold elements that the dataset has lost.
};

}  // namespace hetstage::hdf5
