#pragma once

#include "storage/coarrays/coarray.hpp"

namespace hetstage::coarrays {

/// A way to keep coarrays on storage, one for each PCAF_MODE. Runtime calls it as the program's
/// statements execute. Calls are collective unless they say otherwise, and a failure ends the
/// program.
class Mode {
 public:
  virtual ~Mode() = default;

  /// The memory for a coarray that is about to be made; null leaves that to MPI.
  virtual std::byte* memory_for(const Coarray&, std::size_t /*size_bytes*/) { return nullptr; }
  /// These have just been given their initial values.
  virtual void restore(const std::vector<Coarray*>& allocated) = 0;
  /// Its window has been freed.
  virtual void release(const Coarray& coarray) = 0;

  /// All images are in a `sync all`, or the like. `is_due` says whether PCAF_SYNCFREQ has passed.
  virtual void on_barrier(bool is_due) = 0;
  /// Not collective: this image has completed a `sync images` that others have no part in.
  virtual void on_partial_sync(bool is_due) = 0;
  /// All images have come to the end of the program.
  virtual void on_end() = 0;
};

}  // namespace hetstage::coarrays
