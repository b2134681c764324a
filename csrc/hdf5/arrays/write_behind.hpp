#pragma once

// A put waits twice for the service, which for a small dataset takes longer than copying it. So the
// write of such a dataset only takes a copy. The copies are put together, and share those waits.

#include "hdf5/service/stage_calls.hpp"

namespace hetstage::hdf5 {

class WriteBehind {
 public:
  /// Like `put`, but returns early if the box is all of a small dataset.
  void start(const ElementSource& to, const std::string& dtype, const Box& box,
             const StridedView& from);
  /// Makes the puts that are pending. Once one has failed, this and `start` always throw its error.
  void wait_all();

 private:
  struct PendingPut {
    ElementSource to;
    std::string dtype;
    Box box;
    StridedView from;  ///< In `buffer_`.
  };

  void put_pending();

  const pid_t process_ = ::getpid();
  std::vector<PendingPut> pending_;
  std::unique_ptr<std::byte[]> buffer_;
  std::int64_t used_bytes_ = 0;
  std::string failure_;
};

}  // namespace hetstage::hdf5
