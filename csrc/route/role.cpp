#include "route/role.hpp"

namespace hetstage::route {

Role::Role(wire::Reroute reply, const Descriptor& file)
    : plan_(std::move(reply.plan)),
      closes_all_(reply.role->closes_all),
      arena_(file, plan_, reply.role->writes),
      calls(arena_, reply.role->call_log, plan_.variables.size()) {
  for (const wire::RoutePart& part : reply.role->parts) {
    const wire::VariableRoute& variable = plan_.variables.at(part.variable);
    reply.role->writes ? void(writers.emplace_back(arena_, variable, part))
                       : void(readers.emplace_back(arena_, variable, part));
  }
}

bool Role::close_step(const wire::EndStep& end) {
  const auto is_named = [&](const LogWriter& writer) {
    return std::ranges::find(*end.names, writer.variable().name) != end.names->end();
  };
  const bool closes_these = end.names ? !closes_all_ && end.names->size() == writers.size() &&
                                            std::ranges::all_of(writers, is_named)
                                      : closes_all_;
  if (!closes_these || end.abort || !writers.front().variable().transactional) return false;
  const auto is_through = [&](const LogWriter& writer) { return writer.has_put_through(end.step); };
  if (!std::ranges::all_of(writers, is_through)) return false;
  Watermark& closed = writers.front().log().closed();
  return end.step > closed.load().value() && end.step <= max_step &&
         closed.advance(end.step, &arena_.doorbell());
}

std::optional<wire::Description> Role::describe(const LogReader& reader,
                                                const LoggedStep& step) const {
  wire::Description description{reader.variable().type, step.tiling->shape, true};
  if (!step.attrs.empty()) description.attrs.emplace_back(step.attrs);
  description.covered = product(description.shape);
  if (const auto& pattern = reader.variable().pattern) {
    if (!pattern->blocks) return std::nullopt;
    std::tie(description.blocks, description.hosts) = std::tie(*pattern->blocks, pattern->hosts);
    return description;
  }
  for (const Tiling::Block& block : step.tiling->blocks) {
    if (block.size_bytes > 0) description.blocks.push_back(block.box);
  }
  description.hosts.assign(description.blocks.size(), plan_.host);
  return description;
}

}  // namespace hetstage::route
