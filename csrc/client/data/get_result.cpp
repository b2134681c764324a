#include "client/data/get_result.hpp"

#include "client/data/copy_threads.hpp"
#include "client/data/reuse_distance.hpp"
#include "kernels/gather.hpp"

namespace hetstage::client {

std::int64_t GetResult::plane_element_bytes(const wire::Piece& piece, std::size_t plane) const {
  return piece.split ? fields_.at(plane).size_bytes : delivery().type.size_bytes;
}

void GetResult::copy_to(std::span<const kernels::Target> targets,
                        const device::Transfer* transfer) const {
  if (targets.size() != std::max<std::size_t>(fields_.size(), 1)) {
    throw Error(ErrorCode::invalid, "give one array for each field.");
  }
  const wire::GetReply& reply = delivery();
  const std::size_t size_bytes = product(reply.shape) * reply.type.size_bytes;
  if (size_bytes == 0) return;
  copy_pieces(targets, transfer,
              {copy_threads(size_bytes), note_reuse_distance(targets[0].data, size_bytes)});
}

void GetResult::copy_pieces(std::span<const kernels::Target> targets,
                            const device::Transfer* transfer,
                            const kernels::Options& options) const {
  const wire::GetReply& reply = delivery();
  // While the target stays in the cache, the order of the writes does not matter.
  constexpr std::size_t min_gathered_bytes = 1 << 20;
  if (reply.pieces.size() == 1 || options.transfer_bytes < min_gathered_bytes || transfer ||
      !fields_.empty()) {
    for (const auto& piece : reply.pieces) copy_piece(piece, targets, transfer, options);
    return;
  }
  std::vector<kernels::Block> blocks;
  blocks.reserve(reply.pieces.size());
  for (const auto& piece : reply.pieces)
    blocks.push_back({source(piece, 0), piece.at, piece.shape});
  kernels::gather(targets[0], blocks, reply.type.size_bytes, options);
}

void GetResult::copy_piece(const wire::Piece& piece, std::span<const kernels::Target> targets,
                           const device::Transfer* transfer,
                           const kernels::Options& options) const {
  const std::size_t element_bytes = delivery().type.size_bytes;
  const auto target = [&](std::size_t index) {
    const auto& [data, strides] = targets[index];
    return kernels::Target{data + dot(piece.at, strides), strides};
  };
  if (fields_.empty()) {
    if (transfer) return upload_piece(piece, {{{0, element_bytes, target(0)}}}, *transfer);
    return kernels::copy(target(0), source(piece, 0), piece.shape, element_bytes, options);
  }
  std::vector<kernels::Field<kernels::Target>> fields;
  for (std::size_t index = 0; index < fields_.size(); ++index) {
    fields.push_back({static_cast<std::size_t>(fields_[index].offset_bytes),
                      static_cast<std::size_t>(fields_[index].size_bytes), target(index)});
  }
  if (transfer) return upload_piece(piece, fields, *transfer);
  if (!piece.split) {
    return kernels::split_fields(fields, source(piece, 0), piece.shape, element_bytes, options);
  }
  for (std::size_t index = 0; index < fields.size(); ++index) {
    kernels::copy(fields[index].array, source(piece, index), piece.shape, fields[index].size_bytes,
                  options);
  }
}

void GetResult::upload_piece(const wire::Piece& piece,
                             std::span<const kernels::Field<kernels::Target>> to,
                             const device::Transfer& transfer) const {
  for (std::size_t plane = 0; plane < piece.planes.size(); ++plane) {
    const kernels::Source from = source(piece, plane);
    const auto place = pinned(piece.planes[plane].place);
    const kernels::Field<kernels::Target> alone{0, to[plane].size_bytes, to[plane].array};
    transfer.upload(piece.split ? std::span(&alone, 1) : to, from, place, piece.shape,
                    plane_element_bytes(piece, plane));
  }
}

}  // namespace hetstage::client
