#include "server/transfer/chunks.hpp"

#include "geometry/decompose.hpp"

namespace hetstage::server {
namespace {

/// A chunk whose axes change their order is so many times larger. A thin one would use only a few
/// bytes of each cache line that it reads.
constexpr std::int64_t transposed_chunk_factor = 16;

bool is_laid_out_alike(const Dims& shape, const Dims& strides, const Dims& other_strides) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other_strides[axis]) return false;
  }
  return true;
}

/// Cuts an array of this order into boxes that follow one another in memory.
std::vector<Box> runs_in_order(const Dims& shape, const Dims& order, std::int64_t most_elements) {
  Dims slowest_first;
  for (const auto axis : order) slowest_first.push_back(shape[axis]);
  std::vector<Box> runs = runs_of(slowest_first, most_elements);
  for (Box& run : runs) {
    const Box permuted = run;
    for (std::size_t at = 0; at < order.size(); ++at) {
      run.lo[order[at]] = permuted.lo[at];
      run.hi[order[at]] = permuted.hi[at];
    }
  }
  return runs;
}

}  // namespace

std::vector<Chunk> chunks_to_send(const Config& config, const BlockPart& part,
                                  const BoxLayout& layout) {
  const BoxLayout& from = part.layout();
  const Dims& shape = part.hyperslab.count;
  const auto& [order, fields] = layout.arrangement;
  const bool keeps_order = same_order(shape, from.arrangement.order, order);
  const auto most_bytes = config.chunk_bytes * (keeps_order ? 1 : transposed_chunk_factor);

  std::vector<Chunk> chunks;
  const auto add_array = [&](const DenseArray& to, const kernels::Source& source,
                             std::int64_t item_bytes) {
    if (item_bytes == 0) return;
    const bool is_in_place =
        !part.space->on_disk() && is_laid_out_alike(shape, source.strides, to.strides);
    const auto start = source.data - part.space->extent.segment->data();
    const auto most_elements = std::max<std::int64_t>(most_bytes / item_bytes, 1);
    for (const Box& run : runs_in_order(shape, order, most_elements)) {
      const ByteRange range{to.offset + dot(run.lo, to.strides), run.volume() * item_bytes};
      Chunk& chunk = chunks.emplace_back(Chunk{range, start + dot(run.lo, source.strides)});
      if (!is_in_place) chunk.packing = {run.shape(), item_bytes, source.strides, to.strides};
    }
  };
  if (!layout.split()) {
    add_array(layout.arrays[0], part.source(from.arrays[0]), part.block->type.size_bytes);
  }
  for (std::size_t index = 0; index < fields.size(); ++index) {
    const wire::FieldSpan& field = fields[index];
    kernels::Source source = part.source(from.split() ? from.array(field) : from.arrays[0]);
    if (!from.split()) source.data += field.offset_bytes;
    add_array(layout.arrays[index], source, field.size_bytes);
  }
  return chunks;
}

std::vector<Chunk> chunks_to_send(const Config& config, const Space& space) {
  HETSTAGE_INVARIANT(!space.on_disk());
  std::vector<Chunk> chunks;
  for (std::int64_t offset = 0; offset < space.size_bytes(); offset += config.chunk_bytes) {
    const auto bytes = std::min(config.chunk_bytes, space.size_bytes() - offset);
    chunks.push_back({{offset, bytes}, space.extent.offset + offset});
  }
  return chunks;
}

std::vector<Chunk> chunks_to_receive(const Space& space, const std::vector<ByteRange>& ranges) {
  std::vector<Chunk> chunks;
  for (const ByteRange& range : ranges) {
    HETSTAGE_INVARIANT(range.offset + range.bytes <= space.size_bytes());
    Chunk& chunk = chunks.emplace_back(Chunk{range, space.extent.offset + range.offset});
    if (space.on_disk()) chunk.packing = {{range.bytes}, 1, {1}, {1}};
  }
  return chunks;
}

}  // namespace hetstage::server
