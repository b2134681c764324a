#pragma once

// Leased arrays through messages, for a client that shares no memory with its server.

#include "client/transport/connection.hpp"
#include "kernels/buffers.hpp"

namespace hetstage::client {

/// Private memory for such an array.
class ScratchBuffer {
 public:
  explicit ScratchBuffer(std::int64_t size_bytes) {
    if (size_bytes < least_recycled_bytes) {
      small_.reset(new std::byte[size_bytes]);
    } else {
      large_ = std::make_unique<kernels::Buffer>(size_bytes);
    }
  }

  std::byte* data() const { return large_ ? large_->data() : small_.get(); }

 private:
  static constexpr std::int64_t least_recycled_bytes = 4 << 20;

  std::unique_ptr<std::byte[]> small_;
  std::unique_ptr<kernels::Buffer> large_;
};

void upload(const Call& lease, const wire::Place& to, const std::byte* data,
            std::int64_t size_bytes, const Wait& wait);

/// Fetches the plane's elements, and only those, as a dense array. Returns its strides.
Dims download(const Call& lease, const wire::StridedArray& from, const Dims& shape,
              std::int64_t element_bytes, std::byte* data, const Wait& wait);

}  // namespace hetstage::client
