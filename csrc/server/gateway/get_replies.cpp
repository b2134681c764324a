#include "server/gateway/get_replies.hpp"

namespace hetstage::server {

wire::Delivery deliver_parts(const Query& query, const std::vector<Part>& parts,
                             const std::vector<wire::FieldSpan>& fields, bool may_inline) {
  const Region& region = query.region;
  const wire::ElementType& type = query.header.type;
  wire::Delivery delivery{.type = type, .shape = region.shape()};
  const auto is_at_hand = [](const Part& part) {
    return !part.image().split() && part.space->use != Use::spill;
  };
  if (may_inline && region.whole.volume() <= wire::max_inline_bytes / type.size_bytes &&
      std::ranges::all_of(parts, is_at_hand)) {
    auto& data = delivery.data.emplace(region.whole.volume() * type.size_bytes, '\0');
    gather(reinterpret_cast<std::byte*>(data.data()), region, type.size_bytes, parts);
    return delivery;
  }
  for (const Part& part : parts) {
    const Image& image = part.image();
    wire::Piece& piece =
        delivery.pieces.emplace_back(region.to_result(part.lattice.at, 0),
                                     region.to_result(part.lattice.count, 1), image.split());
    const auto add_plane = [&](const Slab& slab) {
      piece.planes.push_back({part.space->place(slab.offset_of(part.lattice)),
                              region.to_result(slab.strides_of(part.lattice), 0)});
    };
    if (!image.split()) add_plane(image.slabs[0]);
    for (std::size_t next = 0; image.split() && next < fields.size(); ++next) {
      add_plane(image.slab(fields[next]));
    }
  }
  return delivery;
}

wire::Delivery deliver_result(const PluginResult& result) {
  const auto ndim = result.shape.size();
  const wire::Plane whole{result.space->place(),
                          dense_strides(result.shape, c_order(ndim), result.type.size_bytes)};
  return {.type = result.type,
          .shape = result.shape,
          .pieces = {{Dims(ndim), result.shape, false, {whole}}},
          .plugin_applied = true};
}

}  // namespace hetstage::server
