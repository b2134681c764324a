#pragma once

#include "client/transport/session.hpp"
#include "client/transport/tcp_arrays.hpp"
#include "device/transfer.hpp"

namespace hetstage::client {

/// A get that has been sent, and then its answer. What it points to stays as it is while it lives.
///
/// The result is one array of whole elements, or one for each field that was asked for.
class GetOperation {
 public:
  GetOperation(std::shared_ptr<Session> session, const wire::Get& get)
      : retryable_(std::move(session), get), form_(get.form), is_view_(get.view) {}

  RetryableCall& retryable() { return retryable_; }

  /// To be called before the others, and not again if it has failed.
  void await(const Wait& wait);
  const wire::GetReply& delivery() const { return delivery_; }

  /// Each target has the delivery's shape. With a `transfer`, they are on its device.
  void copy_to(std::span<const kernels::Target> targets,
               const device::Transfer* transfer = nullptr) const;
  void copy_to(const kernels::Target& target) const { copy_to(std::span(&target, 1)); }

  /// The arrays where they lie, if that is in one piece and in the layout asked for. Like a slice
  /// of a NumPy array, they may have gaps.
  std::optional<std::vector<kernels::Source>> in_place() const;
  /// Where a plane of one of the delivery's pieces lies.
  kernels::Source source(const wire::Piece& piece, std::size_t plane) const;

 private:
  void receive(Call& call, const Wait& wait);
  void download_planes(const Call& call, const Wait& wait);
  std::int64_t plane_element_bytes(const wire::Piece& piece, std::size_t plane) const;
  void copy_piece(const wire::Piece& piece, std::span<const kernels::Target> targets,
                  const device::Transfer* transfer) const;
  void upload_piece(const wire::Piece& piece, std::span<const kernels::Field<kernels::Target>> to,
                    const device::Transfer& transfer) const;

  RetryableCall retryable_;
  std::optional<Call> call_;  ///< Once it is answered.
  wire::Form form_;
  bool is_view_;
  wire::GetReply delivery_;
  std::vector<wire::FieldSpan> fields_;
  std::vector<ScratchBuffer>
      downloads_;  ///< Over TCP, each plane's segment is an index into these.
};

}  // namespace hetstage::client
