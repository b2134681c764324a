#include "server/store/pool_growth.hpp"

namespace hetstage::server {

void PoolGrowth::note_growth(const std::string& variable, Step step, std::int64_t bytes) {
  constexpr std::size_t max_variables = 4096;
  if (variables_.size() > max_variables) {
    variables_.clear();
    ahead_bytes_ = 0;
  }
  Growth& growth = variables_.try_emplace(variable, Growth{step}).first->second;
  if (step == growth.step && growth.ahead_bytes == 0) return;
  bytes = std::max(bytes, pool::chunk_bytes);  // Small blocks take memory a chunk at a time.
  ahead_bytes_ -= growth.ahead_bytes;
  if (step != growth.step) growth = {.step = step, .ahead_bytes = growth.step_bytes};
  growth.ahead_bytes = std::max(growth.ahead_bytes, growth.step_bytes += bytes);
  pool_.add_spares(bytes, ahead_bytes_ += growth.ahead_bytes);
}

void PoolGrowth::resume() {
  const auto part = pool_.begin_backing();
  if (!part) return;
  workers_.submit(
      WorkKind::io, [part] { part->segment->back(part->offset, part->size_bytes); },
      [this](const Workers::Outcome& error) {
        pool_.end_backing(!error.empty());
        resume();
      });
}

}  // namespace hetstage::server
