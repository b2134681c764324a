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
  /// Where a piece on a GPU lies, as the context's device addresses it.
  virtual kernels::Source source_on_gpu(const wire::Piece&, const device::Context&) const {
    wire::throw_malformed();
  }
  /// Lets later gets to this device read the delivery's `other_gpus`, if it can.
  virtual void try_other_gpus(const device::Context&) const {}
  std::int64_t plane_element_bytes(const wire::Piece& piece, std::size_t plane) const;

  virtual void copy_pieces(std::span<const kernels::Target> targets,
                           const device::Transfer* transfer, const kernels::Options& options) const;
  void copy_piece(const wire::Piece& piece, std::span<const kernels::Target> targets,
                  const kernels::Options& options) const;
  void upload_piece(const wire::Piece& piece, std::span<const kernels::Target> targets,
                    const device::Transfer& transfer) const;

  std::vector<wire::FieldSpan> fields_;

 private:
  /// The piece's box of each target, and where its field lies in an element.
  std::vector<kernels::Field<kernels::Target>> fields_for(
      const wire::Piece& piece, std::span<const kernels::Target> targets) const;
  void copy_to_gpu(std::span<const kernels::Target> targets,
                   const device::Transfer& transfer) const;
};

}  // namespace hetstage::client
