#pragma once

// Leased arrays over data links, for a client that shares no memory with its server.

#include "client/function_ref.hpp"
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

using PlaneElementBytes = FunctionRef<std::int64_t(const wire::Piece&, std::size_t plane)>;

/// A box of a piece that is contiguous in its `downloaded_planes`.
struct DownloadRun {
  std::size_t piece = 0;
  Box box;
};

struct DownloadTarget {
  PlaneElementBytes element_bytes;
  /// Where a plane of the run is to be received.
  FunctionRef<std::byte*(const DownloadRun&, std::size_t plane)> place;
  /// All its planes have been.
  FunctionRef<void(const DownloadRun&)> arrived;
};

/// The strides with which a piece arrives: dense, in the order that it has at the server.
std::vector<wire::StridedArray> downloaded_planes(const wire::Piece& piece,
                                                  PlaneElementBytes element_bytes);

/// Fetches the pieces' elements, and only those, in runs of up to `wire::max_packed_bytes`.
void download(const Call& lease, const std::vector<wire::Piece>& pieces,
              const DownloadTarget& target, const Wait& wait);

}  // namespace hetstage::client
