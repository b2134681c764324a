#include "server/flow/steps/step_state.hpp"

#include "server/core/heap_bytes.hpp"

namespace hetstage::server {

void GivenParts::add(const Hyperslab& part) {
  if (dense_.covered(part) == part.volume() || std::ranges::count(strided_, part) > 0) return;
  parts_.push_back(part);
  part.dense() ? void(dense_.lay({part.bounds()})) : strided_.push_back(part);
}

std::vector<Hyperslab> GivenParts::within(const Box& box) const {
  std::vector<Hyperslab> found;
  dense_.find(box, [&](const BoxOverlay::Tile& tile) {
    found.push_back(hyperslab_of(intersection(tile.box, box)));
  });
  for (const Hyperslab& part : strided_) {
    if (const auto inside = part.within(box)) found.push_back(*inside);
  }
  return found;
}

void StepState::give(const Hyperslab& part) {
  if (!given_parts) given_parts = std::make_shared<GivenParts>();
  given_parts->add(part);
}

std::vector<Hyperslab> StepState::given_within(const Box& box) const {
  if (box.empty()) return {};
  if (given == Given::all) return {hyperslab_of(box)};
  return given_parts ? given_parts->within(box) : std::vector<Hyperslab>{};
}

std::int64_t StepState::heap_bytes() const {
  auto label_bytes = allocation_bytes(labels.capacity() * sizeof(Label));
  for (const auto& [subject, value] : labels) {
    label_bytes += server::heap_bytes(subject) + server::heap_bytes(value);
  }
  return tree_node_bytes<std::pair<Step, StepState>> + label_bytes + server::heap_bytes(type) +
         2 * server::heap_bytes(reach) + attrs.heap_bytes() +
         allocation_bytes(writers.size() * sizeof writers[0]);
}

bool StepState::account(std::uint32_t reader) {
  const auto place = std::ranges::lower_bound(accounted, reader);
  if (place != accounted.end() && *place == reader) return false;
  accounted.insert(place, reader);
  return true;
}

void check_agreement(const StepState& state, const wire::StepHeader& header, const Box& box) {
  const auto refuse = [](const auto&... cause) {
    throw Error(ErrorCode::invalid, text(cause..., ". Make all blocks of a step agree, or use ",
                                         "another step, or delete this one first."));
  };
  if (header.type != state.type) {
    refuse("the step has dtype ", state.type.text, ", not ", header.type.text);
  }
  if (header.shape && state.shape && header.shape != state.shape) {
    refuse("the step has shape ", to_string(*state.shape), ", not ", to_string(*header.shape));
  }
  if (box.hi.size() != state.reach.size()) {
    refuse("the step has ", state.reach.size(), " dimensions, not ", box.hi.size());
  }
  if (header.shape.has_value() != state.shape.has_value()) {
    refuse("some blocks of the step give its shape and others do not");
  }
  if (!fits(farther(state.reach, box.hi), state.type.size_bytes)) {
    refuse("the blocks span more than 2**60 bytes");
  }
}

Dims farther(Dims a, const Dims& b) {
  for (std::size_t axis = 0; axis < a.size(); ++axis) a[axis] = std::max(a[axis], b[axis]);
  return a;
}

}  // namespace hetstage::server
