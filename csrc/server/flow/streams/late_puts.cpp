#include "server/flow/streams/late_puts.hpp"

namespace hetstage::server {
namespace {

void check_same_array(const wire::StepHeader& put, const wire::StepHeader& given) {
  if (put.type != given.type) {
    throw late_put_error(
        text("would change its dtype from ", given.type.text, " to ", put.type.text));
  }
  if (put.shape == given.shape) return;
  const auto shape_text = [](auto& shape) { return shape ? to_string(*shape) : "none"; };
  throw late_put_error(
      text("would change its shape from ", shape_text(given.shape), " to ", shape_text(put.shape)));
}

[[noreturn]] void throw_uncheckable() {
  throw late_put_error("comes so late that the elements to compare it with have been freed");
}

/// The digests of tiles add up, so the box may be any union of them.
ExpectedContents from_digests(const ReleasedSteps::Digests& given, const Box& box) {
  ExpectedContents expected{.attrs = given.attrs, .is_redundant = true};
  if (box.empty()) return expected;
  if (!given.tiles) throw_uncheckable();
  for (const auto& [tile, digest] : *given.tiles) {
    if (tile.first.size() != box.ndim()) throw late_put_error("would change its number of axes");
    const auto inside = tile.within(box);
    if (!inside) continue;
    if (inside->volume() != tile.volume()) throw_uncheckable();
    expected.parts.push_back(tile);
    expected.digest += digest;
  }
  return expected;
}

}  // namespace

std::optional<LatePutCheck> plan_late_put_check(Variable& variable, const wire::StepHeader& header,
                                                const Box& box) {
  using Given = StepState::Given;
  ReleasedSteps& released = variable.released;
  StepState* held = variable.find(header.step);
  StepState* state = held ? held : released.find(header.step);
  if (!state) {
    if (const auto given = released.digests(header.step)) {
      check_same_array(header, given->header);
      return LatePutCheck{from_digests(*given, box)};
    }
    if (header.step <= released.forgotten_to && variable.is_due_to_any(header.step)) {
      throw_uncheckable();
    }
    return std::nullopt;
  }
  if (state->given == Given::nothing && !state->given_parts) return std::nullopt;
  const bool is_redundant = !held || state->given == Given::all;
  if (is_redundant) check_same_array(header, variable.header(header.step, *state));
  check_agreement(*state, header, box);
  LatePutCheck late{{.parts = state->given_within(box), .is_redundant = is_redundant}};
  if (state->given != Given::nothing) late.expected.attrs = state->attrs.digests();
  if (!late.expected.parts.empty()) late.undigested = state;
  if (!late.undigested && !late.expected.attrs && !is_redundant) return std::nullopt;
  return late;
}

}  // namespace hetstage::server
