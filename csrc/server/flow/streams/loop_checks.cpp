#include "server/flow/streams/loop_checks.hpp"

namespace hetstage::server {
namespace {

template <class... Text>
[[noreturn]] void refuse_loop(const Text&... words) {
  throw Error(ErrorCode::workflow, text(words...));
}

/// The first step that is due to the reader, has been put, and is in this range; if any.
std::optional<Step> first_put(const Variable& variable, const Reader& reader, StepRange range) {
  Step step = variable.put_steps.first_from(range.first);
  while (step <= range.last && !reader.is_due(step)) {
    step = variable.put_steps.first_from(reader.round_up(step));
  }
  return step <= range.last ? std::optional(step) : std::nullopt;
}

}  // namespace

void check_loop(const Variable& variable, Reader& reader, const ClientId& client,
                const wire::NextStep& next) {
  if (!reader.declared() || variable.kept() || reader.follows_latest()) return;
  Reader::Loop& loop = reader.loop(client.rank);
  const auto name = in_quotes(variable.label);
  if (loop.after >= 0 && loop.pid != client.pid) {
    refuse_loop("another process of this rank (", loop.pid, ") has read and released steps of ",
                name, ", up to ", loop.after, ". Follow `steps` in one process of each rank, or ",
                "set `keep: all`.");
  }
  if (next.after >= 0 && next.after < loop.after) {
    refuse_loop("another loop of this rank has read and released steps of ", name, ", up to ",
                loop.after, ". Follow `steps` in one loop at a time, or set `keep: all`.");
  }
  if (next.after < 0 && next.names == loop.ended_names) {
    refuse_loop("an earlier loop of this rank has read and released all steps of ", name,
                ". For a second pass, set `keep: all`.");
  }
  const auto lost =
      next.after < 0 ? std::nullopt : first_put(variable, reader, {next.after + 1, loop.outrun});
  if (lost) {
    refuse_loop("gets of later steps have pushed step ", *lost, " of ", name, " out of the ",
                "`window` before the loop came to it. Widen the window.");
  }
  loop.outrun = before_all_steps;
  if (next.after >= 0) std::tie(loop.pid, loop.after) = std::pair(client.pid, next.after);
}

void check_nothing_freed(const Variable& variable, const Reader& reader, Step after) {
  const Step step = variable.put_steps.first_from(after + 1);
  const bool is_known = variable.put_steps.forgotten_to <= after;
  if ((is_known && step == after_all_steps) || variable.steps.contains(step)) return;
  refuse_loop("task ", in_quotes(reader.plan().task), " has missed step ", step, " of ",
              in_quotes(variable.label), ", as it does not name the variable in `reads`. Add it ",
              "there, or ask for the `latest` steps.");
}

}  // namespace hetstage::server
