#pragma once

#include "client/data/get_result.hpp"
#include "client/transport/tcp_arrays.hpp"

namespace hetstage::client {

/// The answer to a get over TCP, whose elements are still at the server. `copy_to` downloads them
/// run by run, through a buffer that stays in the cache.
class StreamedResult final : public GetResult {
 public:
  StreamedResult(const Call& lease, const wire::GetReply& delivery,
                 std::vector<wire::FieldSpan> fields, const Wait& wait)
      : lease_(lease), delivery_(delivery), wait_(wait) {
    fields_ = std::move(fields);
  }

  const wire::GetReply& delivery() const override { return delivery_; }
  /// Of the run that has just arrived.
  kernels::Source source(const wire::Piece& run, std::size_t plane) const override {
    return {planes_[plane].data(), run.planes[plane].strides};
  }

 private:
  void copy_pieces(std::span<const kernels::Target> targets, const device::Transfer* transfer,
                   const kernels::Options& options) const override;

  const Call& lease_;
  const wire::GetReply& delivery_;
  const Wait& wait_;
  mutable std::vector<std::vector<std::byte>> planes_;
};

}  // namespace hetstage::client
