#pragma once

#include <functional>
#include <string>

#include "storage/pmpi/mpi.hpp"

namespace hetstage::coarrays {

/// The images of the initial team. What is not const is collective.
class Images {
 public:
  explicit Images(pmpi::Handle comm);

  pmpi::Handle comm() const { return _comm; }
  /// From 1.
  int mine() const { return _mine; }
  int count() const { return _count; }

  /// The bits that any image has set. It is a barrier too.
  unsigned any(unsigned bits);

  /// Returns once `work` has succeeded on every image. If it throws on any, the first such image
  /// says why and all end with status 1.
  void all_do(const std::function<void()>& work);

  /// A line from the first image alone.
  void announce(const std::string& message) const;

 private:
  pmpi::Handle _comm, _union = 0;
  int _mine, _count;
};

}  // namespace hetstage::coarrays
