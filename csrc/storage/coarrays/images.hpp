#pragma once

#include <functional>
#include <string>

#include "mpi/library.hpp"

namespace hetstage::coarrays {

/// The images of the initial team. What is not const is collective.
class Images {
 public:
  explicit Images(mpi::Handle comm);

  mpi::Handle comm() const { return comm_; }
  /// From 1.
  int mine() const { return mine_; }
  int count() const { return count_; }

  /// The bits that any image has set. It is a barrier too.
  unsigned any(unsigned bits);

  /// Returns once `work` has succeeded on every image. If it throws on any, the first such image
  /// says why and all end with status 1.
  void run_or_exit(const std::function<void()>& work);

  /// A line from the first image alone.
  void announce(const std::string& message) const;

 private:
  mpi::Handle comm_, union_ = 0;
  int mine_, count_;
};

}  // namespace hetstage::coarrays
