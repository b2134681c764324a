#include "kernels/plan.hpp"

#include <algorithm>

#include "kernels/axes.hpp"
#include "kernels/direct_copy.hpp"
#include "kernels/panel_copy.hpp"
#include "kernels/tiles/tile_copy.hpp"

namespace hetstage::kernels {
namespace {

/// Below these sizes stores leave the target in the cache, where it may well be read. Scattered
/// stores do better without the cache as soon as they outgrow its second level.
constexpr std::int64_t min_streamed_block_bytes = 8 << 20;
constexpr std::int64_t min_streamed_bytes = 2 << 20;
/// Below this a thread costs more than it saves.
constexpr std::int64_t min_piece_bytes = 1 << 20;
/// An element this long is a tile in itself.
constexpr std::int64_t min_direct_bytes = 16 << 10;

std::unique_ptr<Strategy> choose_route(const Job& job, const Isa& isa, bool streaming,
                                       unsigned pieces) {
  const bool plain = job.outputs.size() == 1 && job.outputs[0].is_whole();
  const auto direct_bytes = plain && !streaming ? 2 * line_bytes : min_direct_bytes;
  if (job.element_bytes() >= direct_bytes || product(job.shape) == 1) {
    return std::make_unique<DirectCopy>(job, isa, streaming);
  }
  if (auto panels = streaming ? PanelCopy::plan(job, isa, pieces) : nullptr) return panels;
  return std::make_unique<TileCopy>(job, isa, streaming);
}

}  // namespace

bool is_streamed(std::int64_t size_bytes, bool is_contiguous, const Options& options) {
  return std::max<std::int64_t>(size_bytes, options.reuse_distance_bytes) >=
         (is_contiguous ? min_streamed_block_bytes : min_streamed_bytes);
}

unsigned piece_count(std::int64_t size_bytes, const Options& options) {
  return std::clamp<std::int64_t>(size_bytes / min_piece_bytes, 1, std::max(options.threads, 1U));
}

Plan::Plan(Job job, const Options& options) : job_(std::move(job)), isa_(active_isa()) {
  const auto size_bytes = job_.size_bytes();
  if (size_bytes == 0) return;
  streaming_ = is_streamed(size_bytes, product(job_.shape) == 1, options);
  pieces_ = piece_count(size_bytes, options);
  strategy_ = choose_route(job_, isa_, streaming_, pieces_);
  pieces_ = std::min<std::int64_t>(pieces_, strategy_->count());
}

void Plan::run(unsigned piece) const {
  if (strategy_ == nullptr) return;
  strategy_->run(share(strategy_->count(), piece, pieces_),
                 share(strategy_->count(), piece + 1, pieces_));
  if (streaming_) isa_.fence();
}

}  // namespace hetstage::kernels
