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

void abandon(DerivedData& derived, const std::string& task) {
  if (derived.prefetched_for.erase(task) > 0 && derived.prefetched_for.empty()) derived.drop();
}

void LayoutPolicy::on_arrival(const BlockPtr& block, const std::string& variable,
                              const PutAdmitted& admitted) {
  if (admitted.policy != Policy::sahr && admitted.policy != Policy::rasia) return;
  if (patterns_.knows(variable) && begun_.insert(block->step_id).second) {
    patterns_.age(variable, admitted.uninterested);
  }
  const auto convert = [&](const Box& box, const Arrangement& as,
                           std::set<std::string> prefetched_for) {
    if (suits(as, *block) && !block->layout.serves(box, as) && !Converter::find(*block, box, as)) {
      converter_.start(block, box, as, std::move(prefetched_for));
    }
  };
  const Box& whole = block->layout.box;
  if (admitted.policy == Policy::rasia)
    convert(whole, opposite(block->layout.arrangement.order), {});
  for (auto& job : patterns_.jobs(variable, whole, admitted.uninterested)) {
    if (admitted.policy == Policy::rasia) {
      convert(whole, job.transform.arrangement, {});
    } else {
      convert(job.box, job.transform.arrangement, std::move(job.tasks));
    }
  }
}

void LayoutPolicy::assign(const Access& access, BlockPart& part, const Arrangement& wanted) {
  if (access.policy == Policy::rad) return;
  const Block& block = *part.block;
  const Box box = part.hyperslab.bounds();
  // For scattered elements, a replica of their bounds would be more work than it saves.
  if (block.layout.serves(box, wanted) || !part.hyperslab.dense()) return;
  part.replica = Converter::find(block, box, wanted);
  auto result = AccessPatterns::Result::miss;
  if (access.policy != Policy::sahr) {
    const Box& to_convert = access.policy == Policy::rasia ? block.layout.box : box;
    if (!part.replica) part.replica = converter_.start(part.block, to_convert, wanted);
  } else if (part.replica && part.replica->pending()) {
    abandon(*std::exchange(part.replica, nullptr), access.task);
    result = AccessPatterns::Result::late;
  } else if (part.replica) {
    result = AccessPatterns::Result::hit;
  }
  if (access.policy == Policy::rasar) return;
  patterns_.note(access.variable, access.task, {wanted}, box, access.step_id, result);
}

}  // namespace hetstage::server
