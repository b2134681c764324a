#pragma once

// Owners of device memory. Failures throw Error. In a forked child, which must not call the
// driver, their destructors do nothing.

#include <unistd.h>

#include "device/driver.hpp"

namespace hetstage::device {

/// Waits for all work on a device when it is destroyed. Kernels run long after their launch, so
/// those of a program may still use an array that it has dropped: whatever lends it memory holds
/// one of these as its last member.
class Fence {
 public:
  explicit Fence(const Context& context) : context_(context) {}
  Fence(const Fence&) = delete;
  ~Fence();

  const Context& context() const { return context_; }
  void await() const;

 private:
  const Context context_;
  const pid_t process_ = ::getpid();
};

/// Memory of this process' own, which is freed once the device has finished its work.
class Buffer {
 public:
  Buffer(const Context& context, std::int64_t size_bytes);
  Buffer(const Buffer&) = delete;
  ~Buffer();

  std::byte* data() const { return data_; }

 private:
  const Context context_;
  const pid_t process_ = ::getpid();
  std::byte* data_;
};

/// Shared memory as one device sees it. A kernel that writes to a read-only mapping fails.
class SharedMapping {
 public:
  SharedMapping(const Context& context, int descriptor, std::int64_t size_bytes, bool writable);
  SharedMapping(const SharedMapping&) = delete;
  ~SharedMapping();

  std::byte* data() const { return data_; }
  /// Any thread may call this.
  void copy_to_host(std::byte* to, std::int64_t offset, std::int64_t size_bytes) const;

 private:
  const Context context_;
  const pid_t process_ = ::getpid();
  const std::int64_t size_bytes_;
  std::byte* data_;
};

}  // namespace hetstage::device
