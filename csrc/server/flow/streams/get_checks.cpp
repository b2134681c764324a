#include "server/flow/streams/get_checks.hpp"

#include "base/text.hpp"
#include "server/flow/streams/offers.hpp"

namespace hetstage::server {
namespace {

constexpr const char* keep_remedy = "Set `window` or `keep: all` to have steps stay longer.";

}  // namespace

void check_held(const Variable& variable, const Reader& reader, int rank, Step step) {
  if (variable.kept() || variable.is_among_last(step) || reader.holds(step, rank)) return;
  if (step != reader.round_up(step)) {
    throw Error(ErrorCode::missing, text("this task reads only the steps divisible by ",
                                         reader.plan().every, ". Change `every` in its `reads`."));
  }
  throw Error(ErrorCode::missing,
              step <= reader.released(rank)
                  ? text("this rank has already released the step. ", keep_remedy)
                  : "the step was skipped for this task, by `latest`, `share` or `when_full: "
                    "drop`. Get the steps that `steps` yields.");
}

std::optional<wire::Failure> why_no_more_blocks(const FlowState& flow, const OpenRead& read) {
  const Variable& variable = *read.variable;
  const Writers& writers = variable.writers;
  if (variable.closed(read.step)) {
    if (const auto* failure = writers.failure(read.step)) {
      return {{ErrorCode::peer_failed,
               text(failure->text, ". See that writer's output for the cause.")}};
    }
    if (variable.plan || writers.finished_by_hand()) {
      return {{ErrorCode::missing,
               text("the writers have ", writers.ended() ? "ended" : "moved on",
                    ". Ask only for what they put; `steps` yields the complete steps.")}};
    }
  }
  if (is_between_iterations(flow, read)) {
    return {{ErrorCode::missing,
             "its writer is of this task's own loop, and so is not running. Ask for a step of an "
             "earlier turn; `latest` gives the newest."}};
  }
  if (has_no_writer_left(flow, read)) {
    return {{ErrorCode::missing,
             text("no task is left that could put it. Check the name and the step",
                  flow.is_persistent() ? "; what others put needs `external: true`." : ".")}};
  }
  return std::nullopt;
}

void check_step_may_come(const FlowState& flow, const OpenRead& read) {
  if (read.variable->deleted(read.step)) {
    throw Error(ErrorCode::missing, "the step has been deleted. Put it again first.");
  }
  if (!read.variable->needed(read.step)) {
    throw Error(ErrorCode::missing,
                "the step is not kept, as no declared reader holds it. Add the variable to this "
                "task's `reads`, or set `keep: all`.");
  }
  if (const auto end = why_no_more_blocks(flow, read)) {
    throw Error(end->code, "the step was never put, and " + end->message);
  }
}

wire::Failure timeout_of(const OpenRead& read) {
  const Variable& variable = *read.variable;
  auto state = variable.plan ? variable.writers.describe_slow_rank(read.step) : "";
  if (read.file_wait) state = "it " + read.file_wait->text;
  if (state.empty() && !variable.ever_put()) state = "nobody has put this variable yet";
  return {ErrorCode::timeout, text("the time ran out", state.empty() ? "" : ": " + state,
                                   ". Allow it longer, or check that a writer puts this.")};
}

bool awaits_closing(const Variable& variable, Step step, const StepState& state) {
  if (!state.transactional || state.complete || !variable.plan) return false;
  if (!variable.closed(step)) return true;
  const auto* failure = variable.writers.failure(step);
  if (!failure) return false;
  throw Error(ErrorCode::peer_failed, text("the step was never closed, because ", failure->text,
                                           ". See that writer's output for the cause."));
}

bool may_change(const FlowState& flow, const OpenRead& read, StepState& state,
                const Region& region) {
  if (state.open_puts == 0 || state.given == StepState::Given::all) return false;
  if (state.publishing > 0 || state.discards > 0) return state.is_awaited = true;
  const Variable& variable = *read.variable;
  if (!variable.is_fixed_by(read.client)) return false;
  // The get needs no mark here: the last open put of a complete step wakes its readers anyway.
  if (state.complete && (state.transactional || !variable.writers.find(read.client))) return true;
  const auto is_in_the_way = [&](const OpenPut& put) {
    const auto overlaps = [&](const Hyperslab& window) {
      return window.within(put.box).has_value();
    };
    // A rank may read a step while it fills a reservation of the same.
    const bool is_own = put.client.task == read.client.task && put.client.rank == read.client.rank;
    return put.step_id == state.id && !is_own &&
           (state.complete || std::ranges::any_of(region.windows, overlaps));
  };
  if (std::ranges::none_of(flow.puts | std::views::values, is_in_the_way)) return false;
  return state.is_awaited = true;
}

}  // namespace hetstage::server
