#include "client/data/get_result.hpp"

#include "client/data/copy_threads.hpp"
#include "client/data/reuse_distance.hpp"
#include "kernels/gather.hpp"

namespace hetstage::client {
namespace {

kernels::Target box_of(const wire::Piece& piece, const kernels::Target& result) {
  return {result.data + dot(piece.at, result.strides), result.strides};
}

}  // namespace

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
  if (transfer) return copy_to_gpu(targets, *transfer);
  const wire::GetReply& reply = delivery();
  // While the target stays in the cache, the order of the writes does not matter.
  constexpr std::size_t min_gathered_bytes = 1 << 20;
  if (reply.pieces.size() == 1 || options.reuse_distance_bytes < min_gathered_bytes ||
      !fields_.empty()) {
    for (const auto& piece : reply.pieces) copy_piece(piece, targets, options);
    return;
  }
  std::vector<kernels::Block> blocks;
  blocks.reserve(reply.pieces.size());
  for (const auto& piece : reply.pieces)
    blocks.push_back({source(piece, 0), piece.at, piece.shape});
  kernels::gather(targets[0], blocks, reply.type.size_bytes, options);
}

std::vector<kernels::Field<kernels::Target>> GetResult::fields_for(
    const wire::Piece& piece, std::span<const kernels::Target> targets) const {
  if (fields_.empty()) {
    return {{0, std::size_t(delivery().type.size_bytes), box_of(piece, targets[0])}};
  }
  std::vector<kernels::Field<kernels::Target>> fields;
  for (std::size_t index = 0; index < fields_.size(); ++index) {
    fields.push_back({static_cast<std::size_t>(fields_[index].offset_bytes),
                      static_cast<std::size_t>(fields_[index].size_bytes),
                      box_of(piece, targets[index])});
  }
  return fields;
}

void GetResult::copy_piece(const wire::Piece& piece, std::span<const kernels::Target> targets,
                           const kernels::Options& options) const {
  const std::size_t element_bytes = delivery().type.size_bytes;
  if (fields_.empty()) {
    return kernels::copy(box_of(piece, targets[0]), source(piece, 0), piece.shape, element_bytes,
                         options);
  }
  const auto fields = fields_for(piece, targets);
  if (!piece.split) {
    return kernels::split_fields(fields, source(piece, 0), piece.shape, element_bytes, options);
  }
  for (std::size_t index = 0; index < fields.size(); ++index) {
    kernels::copy(fields[index].array, source(piece, index), piece.shape, fields[index].size_bytes,
                  options);
  }
}

void GetResult::copy_to_gpu(std::span<const kernels::Target> targets,
                            const device::Transfer& transfer) const {
  std::vector<kernels::SimpleCopy> copies;
  for (const wire::Piece& piece : delivery().pieces) {
    if (!piece.on_gpu) {
      upload_piece(piece, targets, transfer);
      continue;
    }
    const auto [data, strides] = source_on_gpu(piece, transfer.context());
    for (const auto& [offset_bytes, size_bytes, array] : fields_for(piece, targets)) {
      copies.emplace_back(array, kernels::Source{data + offset_bytes, strides}, piece.shape,
                          size_bytes);
    }
  }
  transfer.copy(copies);
  try_other_gpus(transfer.context());
}

void GetResult::upload_piece(const wire::Piece& piece, std::span<const kernels::Target> targets,
                             const device::Transfer& transfer) const {
  const auto to = fields_for(piece, targets);
  for (std::size_t plane = 0; plane < piece.planes.size(); ++plane) {
    const kernels::Source from = source(piece, plane);
    const auto place = pinned(piece.planes[plane].place);
    const kernels::Field<kernels::Target> alone{0, to[plane].size_bytes, to[plane].array};
    transfer.upload(piece.split ? std::span(&alone, 1) : std::span(to), from, place, piece.shape,
                    plane_element_bytes(piece, plane));
  }
}

}  // namespace hetstage::client
