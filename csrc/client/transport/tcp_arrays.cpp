#include "client/transport/tcp_arrays.hpp"

#include "client/transport/data_link.hpp"
#include "geometry/decompose.hpp"

namespace hetstage::client {
namespace {

/// Keeps a LeaseTransfer well below the largest request.
constexpr std::size_t max_arrays_at_once = 4096;

/// The axes, from the one with the longest stride.
Dims order_of(const Dims& strides) {
  Dims order = c_order(strides.size());
  std::ranges::stable_sort(order, std::greater{},
                           [&](auto axis) { return std::abs(strides[axis]); });
  return order;
}

Dims in_order(const Dims& values, const Dims& order) {
  Dims ordered;
  for (const auto axis : order) ordered.push_back(values[axis]);
  return ordered;
}

}  // namespace

void upload(const Call& lease, const wire::Place& to, const std::byte* data,
            std::int64_t size_bytes, const Wait& wait) {
  if (size_bytes == 0) return;
  DataTransfer transfer(lease, true, {{{to, {1}}, {size_bytes}, 1}}, wait);
  transfer.send(std::span(data, size_bytes));
  transfer.finish();
}

std::vector<wire::StridedArray> downloaded_planes(const wire::Piece& piece,
                                                  PlaneElementBytes element_bytes) {
  const Dims order = order_of(piece.planes.front().strides);
  std::vector<wire::StridedArray> planes;
  for (std::size_t plane = 0; plane < piece.planes.size(); ++plane)
    planes.push_back({{}, dense_strides(piece.shape, order, element_bytes(piece, plane))});
  return planes;
}

void download(const Call& lease, const std::vector<wire::Piece>& pieces,
              const DownloadTarget& target, const Wait& wait) {
  std::vector<DownloadRun> runs;
  std::vector<wire::LeasedArray> arrays;
  const auto fetch = [&] {
    if (runs.empty()) return;
    DataTransfer transfer(lease, false, std::exchange(arrays, {}), wait);
    for (const DownloadRun& run : std::exchange(runs, {})) {
      const wire::Piece& piece = pieces[run.piece];
      for (std::size_t plane = 0; plane < piece.planes.size(); ++plane) {
        const auto size_bytes = run.box.volume() * target.element_bytes(piece, plane);
        transfer.receive(std::span(target.place(run, plane), size_bytes));
      }
      target.arrived(run);
    }
    transfer.finish();
  };
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    const wire::Piece& piece = pieces[index];
    std::int64_t bytes = 0;
    for (std::size_t plane = 0; plane < piece.planes.size(); ++plane)
      bytes += target.element_bytes(piece, plane);
    if (bytes == 0 || product(piece.shape) == 0) continue;
    const Dims order = order_of(piece.planes.front().strides);
    const auto most = std::max<std::int64_t>(wire::max_packed_bytes / bytes, 1);
    for (const Box& ordered : runs_of(in_order(piece.shape, order), most)) {
      Box& box = runs.emplace_back(index, ordered).box;
      for (std::size_t depth = 0; depth < order.size(); ++depth) {
        box.lo[order[depth]] = ordered.lo[depth];
        box.hi[order[depth]] = ordered.hi[depth];
      }
      for (std::size_t plane = 0; plane < piece.planes.size(); ++plane) {
        const auto& [place, strides] = piece.planes[plane];
        const wire::Place start{place.segment, place.offset + dot(box.lo, strides)};
        if (const auto element_bytes = target.element_bytes(piece, plane))
          arrays.push_back({{start, in_order(strides, order)}, ordered.shape(), element_bytes});
      }
      if (arrays.size() >= max_arrays_at_once) fetch();
    }
  }
  fetch();
}

}  // namespace hetstage::client
