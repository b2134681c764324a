#include "server/gateway/get_replies.hpp"

namespace hetstage::server {

wire::GetReply reply_with_parts(const Query& query, const std::vector<BlockPart>& parts,
                                const std::vector<wire::FieldSpan>& fields, bool may_inline) {
  const Region& region = query.region;
  const wire::ElementType& type = query.header.type;
  wire::GetReply reply{.type = type, .shape = region.shape()};
  const auto is_at_hand = [](const BlockPart& part) {
    return !part.layout().split() && !part.space->on_disk() && !part.on_gpu();
  };
  if (may_inline && region.whole.volume() <= wire::max_inline_bytes / type.size_bytes &&
      std::ranges::all_of(parts, is_at_hand)) {
    auto& data = reply.data.emplace(region.whole.volume() * type.size_bytes, '\0');
    gather(reinterpret_cast<std::byte*>(data.data()), region, type.size_bytes, parts);
    return reply;
  }
  reply.pieces.reserve(parts.size());
  for (const BlockPart& part : parts) {
    const BoxLayout& layout = part.layout();
    wire::Piece& piece =
        reply.pieces.emplace_back(region.to_result(part.hyperslab.at, 0),
                                  region.to_result(part.hyperslab.count, 1), layout.split());
    piece.on_gpu = part.on_gpu();
    const auto add_plane = [&](const DenseArray& array) {
      piece.planes.push_back({part.space->place(array.offset_of(part.hyperslab)),
                              region.to_result(array.strides_of(part.hyperslab), 0)});
    };
    if (!layout.split()) add_plane(layout.arrays[0]);
    for (std::size_t next = 0; layout.split() && next < fields.size(); ++next) {
      add_plane(layout.array(fields[next]));
    }
  }
  return reply;
}

std::vector<wire::SegmentId> other_gpus(const std::vector<BlockPart>& parts) {
  std::set<wire::SegmentId> segments;
  for (const BlockPart& part : parts) {
    if (!part.block || !part.block->gpu_space || part.on_gpu()) continue;
    segments.insert(part.block->gpu_space->place().segment);
  }
  return {segments.begin(), segments.end()};
}

wire::GetReply reply_with_result(const PluginResult& result) {
  const auto ndim = result.shape.size();
  const wire::StridedArray whole{
      result.space->place(), dense_strides(result.shape, c_order(ndim), result.type.size_bytes)};
  return {.type = result.type,
          .shape = result.shape,
          .pieces = {{Dims(ndim), result.shape, false, {whole}}},
          .plugin_applied = true};
}

}  // namespace hetstage::server
