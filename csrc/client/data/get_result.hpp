#pragma once

#include "device/transfer.hpp"
#include "wire/messages.hpp"

namespace hetstage::client {

/// The answer to a get, wherever its elements lie: one array of whole elements, or one for each
/// field that was asked for.
class GetResult {
 public:
  virtual const wire::GetReply& delivery() const = 0;
  /// Where a plane of one of the delivery's pieces lies.
  virtual kernels::Source source(const wire::Piece& piece, std::size_t plane) const = 0;

  /// Each target has the delivery's shape. With a `transfer`, they are on its device.
  void copy_to(std::span<const kernels::Target> targets,
               const device::Transfer* transfer = nullptr) const;
  void copy_to(const kernels::Target& target) const { copy_to(std::span(&target, 1)); }

 protected:
  GetResult() = default;
  GetResult(GetResult&&) = default;
  ~GetResult() = default;

  /// Nothing if the place cannot be pinned for a device.
  virtual device::InSegment pinned(const wire::Place&) const { return {}; }
  std::int64_t plane_element_bytes(const wire::Piece& piece, std::size_t plane) const;

  virtual void copy_pieces(std::span<const kernels::Target> targets,
                           const device::Transfer* transfer, const kernels::Options& options) const;
  void copy_piece(const wire::Piece& piece, std::span<const kernels::Target> targets,
                  const device::Transfer* transfer, const kernels::Options& options) const;

  std::vector<wire::FieldSpan> fields_;

 private:
  void upload_piece(const wire::Piece& piece, std::span<const kernels::Field<kernels::Target>> to,
                    const device::Transfer& transfer) const;
};

}  // namespace hetstage::client
