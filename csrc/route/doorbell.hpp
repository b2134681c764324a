#pragma once

#include <atomic>
#include <utility>

namespace hetstage::route {

/// Wakes a server that passes a route's steps on to other servers, and sleeps on its sockets.
///
/// The server arms it, and then watches the watermarks that it waits for. The first rank to advance
/// one of those disarms it, and sends a RouteSignal. So one signal is on its way at a time.
class Doorbell {
 public:
  explicit Doorbell(std::atomic<bool>& is_armed) : is_armed_(&is_armed) {}

  void arm() { is_armed_->exchange(true, std::memory_order_acq_rel); }

  /// This process has advanced a watermark that is watched.
  void press() { is_pressed_ = true; }
  /// Whether it must now send the signal.
  bool take() {
    return std::exchange(is_pressed_, false) &&
           is_armed_->exchange(false, std::memory_order_acq_rel);
  }

 private:
  std::atomic<bool>* is_armed_;
  bool is_pressed_ = false;
};

}  // namespace hetstage::route
