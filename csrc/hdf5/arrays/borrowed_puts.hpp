#pragma once

// Shallow writes: the program's buffers, lent to staging until their file is closed.

#include "hdf5/service/stage_calls.hpp"

namespace hetstage::hdf5 {

class Loans {
 public:
  /// Like `put`, but copies nothing until the elements are read or taken back.
  void lend(const Source& to, const std::string& dtype, const Box& box, const Elements& from);
  /// Throws if a sample of some buffer shows that the program has changed or freed it.
  void check() const;
  /// Copies what is still wanted.
  void take_back();
  /// The same for a file that is lost, of which no further failure matters.
  void drop();

 private:
  struct Loan {
    std::string name;
    Elements elements;
    Dims shape;
    std::int64_t element_bytes;
    std::optional<std::size_t> sample;
    hetstage_request* request = nullptr;
  };

  /// A hash of some elements from all over the buffer. None if they are no longer mapped.
  static std::optional<std::size_t> sample_of(const Loan& loan);

  std::vector<Loan> loans_;
};

}  // namespace hetstage::hdf5
