#pragma once

// Shallow writes: the program's buffers, lent to staging until their file is closed.

#include "hdf5/service/stage_calls.hpp"

namespace hetstage::hdf5 {

class BorrowedPuts {
 public:
  /// Like `put`, but copies nothing until the elements are read or taken back.
  void lend(const ElementSource& to, const std::string& dtype, const Box& box,
            const StridedView& from);
  /// Throws if a sample of some buffer shows that the program has changed or freed it.
  void check() const;
  /// Ends the loans. Staging copies the elements that it still needs.
  void wait_all();
  /// The same for a file that is lost, of which no further failure matters.
  void drop();

 private:
  struct BorrowedPut {
    std::string name;
    StridedView elements;
    Dims shape;
    std::int64_t element_bytes;
    std::optional<std::size_t> sample;
    hetstage_request* request = nullptr;
  };

  /// A hash of some elements from all over the buffer. None if they are no longer mapped.
  static std::optional<std::size_t> sample_of(const BorrowedPut& loan);

  std::vector<BorrowedPut> puts_;
};

}  // namespace hetstage::hdf5
