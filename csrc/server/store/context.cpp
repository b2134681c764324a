#include "server/store/context.hpp"

namespace hetstage::server {

bool StoreContext::is_readable(BlockPart& part) const {
  part.space = part.block->space;  // Keeps the block from being spilled meanwhile.
  if (!part.space->on_disk()) return true;
  if (!part.damage) {
    const auto damage = std::make_shared<std::optional<std::string>>();
    part.damage = damage;
    workers.submit(
        WorkKind::check, [part] { part.block->check(*part.space, part.hyperslab.bounds()); },
        [damage](const Workers::Outcome& error) { *damage = error; });
  }
  const auto& damage = *part.damage;
  if (!damage || damage->empty()) return damage.has_value();
  // Not `missing`, which some readers take for elements that nobody has written.
  throw Error(ErrorCode::unavailable,
              text("its block ", to_string(part.block->layout.box), " is damaged: ", *damage,
                   ". Put that block again, or delete the step."));
}

bool StoreContext::has_checksums(const SpacePtr& space,
                                 std::function<void(const Workers::Outcome&)> done) const {
  const auto is_lacking = [space] {
    return space->checksums().size() < checksum_count(space->size_bytes());
  };
  if (!is_lacking()) return true;
  const auto sums = std::make_shared<Checksums>();
  workers.submit(
      WorkKind::check, [space, sums] { *sums = space->compute_checksums(); },
      [space, sums, is_lacking, done = std::move(done)](const Workers::Outcome& error) {
        if (error.empty() && is_lacking()) space->set_checksums(std::move(*sums));
        done(error);
      });
  return false;
}

}  // namespace hetstage::server
