#include "server/convert/layout_policy.hpp"

namespace hetstage::server {
namespace {

/// A variable's steps may differ in dtype, so an arrangement from one need not suit the next.
bool suits(const Arrangement& as, const Block& block) {
  return std::ranges::all_of(as.fields, [&](const wire::FieldSpan& field) {
    return std::ranges::count(block.type.members, field) > 0;
  });
}

Arrangement opposite(Dims order) {
  std::ranges::reverse(order);
  return {order};
}

}  // namespace

void abandon(Derived& derived, const std::string& task) {
  if (derived.askers.erase(task) > 0 && derived.askers.empty()) derived.drop();
}

void Reorganizer::arrive(const BlockPtr& block, const std::string& variable,
                         const Admitted& admitted) {
  if (admitted.policy != Policy::sahr && admitted.policy != Policy::rasia) return;
  if (patterns_.knows(variable) && begun_.insert(block->step_id).second) {
    patterns_.age(variable, admitted.uninterested);
  }
  const auto convert = [&](const Box& box, const Arrangement& as, std::set<std::string> askers) {
    if (suits(as, *block) && !block->image.serves(box, as) && !Converter::find(*block, box, as)) {
      converter_.start(block, box, as, std::move(askers));
    }
  };
  const Box& whole = block->image.box;
  if (admitted.policy == Policy::rasia)
    convert(whole, opposite(block->image.arrangement.order), {});
  for (auto& job : patterns_.jobs(variable, whole, admitted.uninterested)) {
    if (admitted.policy == Policy::rasia) {
      convert(whole, job.recipe.arrangement, {});
    } else {
      convert(job.box, job.recipe.arrangement, std::move(job.tasks));
    }
  }
}

void Reorganizer::assign(const Demand& demand, Part& part, const Arrangement& wanted) {
  if (demand.policy == Policy::rad) return;
  const Block& block = *part.block;
  const Box box = part.lattice.bounds();
  // For scattered elements, a replica of their bounds would be more work than it saves.
  if (block.image.serves(box, wanted) || !part.lattice.dense()) return;
  part.replica = Converter::find(block, box, wanted);
  auto result = Patterns::Result::miss;
  if (demand.policy != Policy::sahr) {
    const Box& to_convert = demand.policy == Policy::rasia ? block.image.box : box;
    if (!part.replica) part.replica = converter_.start(part.block, to_convert, wanted);
  } else if (part.replica && part.replica->pending()) {
    abandon(*std::exchange(part.replica, nullptr), demand.task);
    result = Patterns::Result::late;
  } else if (part.replica) {
    result = Patterns::Result::hit;
  }
  if (demand.policy == Policy::rasar) return;
  patterns_.note(demand.variable, demand.task, {wanted}, box, demand.step_id, result);
}

}  // namespace hetstage::server
