#include "client/data/streamed_result.hpp"

namespace hetstage::client {

void StreamedResult::copy_pieces(std::span<const kernels::Target> targets,
                                 const device::Transfer* transfer,
                                 const kernels::Options& options) const {
  const auto element_bytes = [&](const wire::Piece& piece, std::size_t plane) {
    return plane_element_bytes(piece, plane);
  };
  const auto place = [&](const DownloadRun& run, std::size_t plane) {
    if (planes_.size() <= plane) planes_.resize(plane + 1);
    const auto size_bytes = run.box.volume() * element_bytes(delivery_.pieces[run.piece], plane);
    planes_[plane].resize(std::max(std::ssize(planes_[plane]), size_bytes));
    return planes_[plane].data();
  };
  const auto arrived = [&](const DownloadRun& run) {
    wire::Piece part = delivery_.pieces[run.piece];
    for (std::size_t axis = 0; axis < part.at.size(); ++axis) part.at[axis] += run.box.lo[axis];
    part.shape = run.box.shape();
    part.planes = downloaded_planes(part, element_bytes);
    transfer ? upload_piece(part, targets, *transfer)
             : copy_piece(part, targets, {.reuse_distance_bytes = options.reuse_distance_bytes});
  };
  download(lease_, delivery_.pieces, {element_bytes, place, arrived}, wait_);
}

}  // namespace hetstage::client
