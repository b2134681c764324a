#pragma once

#include <array>
#include <functional>
#include <mutex>

#include "device/driver.hpp"

namespace hetstage::device {

/// The most that one slot of the pipeline holds.
inline constexpr std::int64_t slab_bytes = 32 << 20;

/// A stream with buffers for one slab of an array, which are allocated when they are first needed.
class Slot {
 public:
  Stream stream();
  std::byte* scratch() { return scratch_ ? scratch_ : scratch_ = allocate(slab_bytes); }
  /// In host memory, for what cannot be pinned where it lies.
  std::byte* bounce() { return bounce_ ? bounce_ : bounce_ = allocate_pinned(slab_bytes); }

  /// What the CPU has to do when the stream is done.
  std::function<void()> on_completion;

  void finish();

 private:
  Stream stream_ = nullptr;
  bool is_used_ = false;  ///< The stream, since `finish`.
  std::byte* scratch_ = nullptr;
  std::byte* bounce_ = nullptr;
};

/// Exclusive use of the current context's two slots: while one transfers a slab, the other
/// rearranges the next. On destruction the device has stopped working on them, even after a
/// failure.
class Pipeline {
 public:
  Pipeline();
  ~Pipeline();

  /// Waits until the next slot is free.
  Slot& next();
  void finish();

 private:
  struct Shared {
    std::mutex mutex;
    std::array<Slot, 2> slots;
  };
  static Shared& of_context();

  Shared& shared_;
  std::lock_guard<std::mutex> lock_;
  std::size_t turn_ = 0;
  bool finished_ = false;
};

}  // namespace hetstage::device
