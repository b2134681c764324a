#pragma once

#include "client/data/get_result.hpp"
#include "client/transport/session.hpp"
#include "client/transport/tcp_arrays.hpp"

namespace hetstage::client {

/// A get that has been sent, and then its answer. What it points to stays as it is while it lives.
class GetOperation final : public GetResult {
 public:
  GetOperation(const std::shared_ptr<Session>& session, const wire::Get& get);
  /// One that needs no server, as its places are offsets in a batch of local blocks.
  GetOperation(const wire::Get& get, wire::GetReply reply,
               std::shared_ptr<const ScratchBuffer> batch);

  RetryableCall& retryable() { return retryable_.value(); }

  /// In place of `await`, for a caller that only copies. `use` may be called again.
  void finish(const Wait& wait, FunctionRef<void(const GetResult&)> use);
  /// To be called before the others, and not again if it has failed.
  void await(const Wait& wait);
  const wire::GetReply& delivery() const override { return delivery_; }
  kernels::Source source(const wire::Piece& piece, std::size_t plane) const override;

  /// The arrays where they lie, if that is in one piece and in the layout asked for. Like a slice
  /// of a NumPy array, they may have gaps.
  std::optional<std::vector<kernels::Source>> in_place() const;
  /// Likewise on the GPU that the form names first, which is the context's. There is one array, of
  /// whole elements, and it stays until the device has finished what it has when this goes.
  std::optional<kernels::Source> in_place_on_gpu(const device::Context& context);

 private:
  /// Returns whether the elements have yet to be downloaded.
  bool receive(Call& call, const Wait& wait);
  void download_planes(const Call& call, const Wait& wait);
  device::InSegment pinned(const wire::Place& place) const override;
  kernels::Source source_on_gpu(const wire::Piece& piece,
                                const device::Context& context) const override;
  void try_other_gpus(const device::Context& context) const override;
  /// The first byte of a plane and the one after its last, from its place.
  std::pair<std::int64_t, std::int64_t> span_of(const wire::Piece& piece, std::size_t plane) const;

  std::optional<RetryableCall> retryable_;
  std::shared_ptr<const ScratchBuffer> batch_;  ///< In its place.
  std::optional<Call> call_;                    ///< Once it is answered.
  wire::Form form_;
  bool is_view_;
  wire::GetReply delivery_;
  /// Over TCP, each plane's segment is an index into these.
  std::vector<ScratchBuffer> downloads_;
  std::unique_ptr<device::Fence> fence_;
};

}  // namespace hetstage::client
