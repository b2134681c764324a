#pragma once

// A put waits twice for the service, which for a small dataset takes longer than copying it. So the
// write of such a dataset only takes a copy, and that is put while the program goes on.

#include <deque>

#include "hdf5/service/stage_calls.hpp"

namespace hetstage::hdf5 {

class WriteBehind {
 public:
  WriteBehind() = default;
  WriteBehind(const WriteBehind&) = delete;
  ~WriteBehind();

  /// Like `put`, but returns early if the box is all of a small dataset.
  void start(const ElementSource& to, const std::string& dtype, const Box& box,
             const StridedView& from);
  /// Once a put has failed, this and `start` always throw its error.
  void wait_all();

 private:
  struct PendingPut {
    std::vector<std::byte> elements;
    hetstage_request* request = nullptr;
  };

  /// Forgets the puts that have finished, and waits until no more than `count` are left.
  void reduce_to(std::size_t count);

  const pid_t process_ = ::getpid();
  std::deque<PendingPut> pending_;
  std::vector<std::byte> spare_;  ///< The last finished put's buffer, which is still in the cache.
  std::string failure_;
};

}  // namespace hetstage::hdf5
