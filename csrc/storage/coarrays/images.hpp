#pragma once

#include "mpi/communicator.hpp"

namespace hetstage::coarrays {

/// The images of the initial team.
class Images : public mpi::Communicator {
 public:
  using Communicator::Communicator;

  /// `this_image()`, which counts from 1.
  int mine() const { return rank() + 1; }

  /// Like `run_on_all`, but a Fortran statement cannot be given an error: the first image that has
  /// failed prints the cause, and all exit with status 1.
  void run_or_exit(const std::function<void()>& work) const {
    try {
      run_on_all(work);
    } catch (const mpi::CollectiveError& error) {
      if (error.is_own) mpi::print_warning(text("coarrays of image ", mine(), ": ", error.cause));
      barrier();  // The launcher ends all images as soon as one exits.
      std::exit(1);
    }
  }

  /// Prints a line on the first image only.
  void announce(const std::string& message) const {
    if (rank() == 0) mpi::print_warning(message);
  }
};

}  // namespace hetstage::coarrays
