#include "server/flow/streams/put_order.hpp"

namespace hetstage::server {
namespace {

bool is_declared_writer(const wire::VariablePlan& plan, const ClientId& client) {
  return std::ranges::any_of(plan.writers, [&](const wire::WriterPlan& writer) {
    return writer.task == client.task &&
           (writer.ranks.empty() || std::ranges::count(writer.ranks, client.rank) > 0);
  });
}

[[noreturn]] void throw_passed_idle_rank(const Variable& variable) {
  throw Error(ErrorCode::workflow,
              text("readers have gone on to step ", variable.passed_idle_ranks, ", because this ",
                   "rank had put nothing. Write each step in a `stage.step` block on every rank, ",
                   "or let every rank put a block of the first step, if only an empty one."));
}

void check_increasing(const Writers::Cursor& cursor, Step step) {
  if (step >= cursor.last) return;
  if (!cursor.has_closed) {
    throw Error(ErrorCode::invalid, text("this rank has already moved on to step ", cursor.last,
                                         ". In a workflow, put steps in increasing order."));
  }
  throw Error(ErrorCode::invalid,
              text("`stage.step` has closed step ", cursor.last - 1, " for this rank. Make all of ",
                   "a step's puts inside its block, or give the block the `names` that it is to ",
                   "close."));
}

/// For a step that nobody has put yet: throws Error if readers have already passed it.
void check_not_passed(const Variable& variable, const Writers::Rank& rank, const AdmitPut& put) {
  const Step step = put.header.step;
  if (!variable.is_due_to_any(step)) return;
  if (step < rank.cursor.position && variable.put_steps.forgotten_to < step) {
    if (put.resent) {
      throw Error(ErrorCode::workflow,
                  text("the service failed while this put was under way, and had by then seen ",
                       "this rank move on to step ", rank.cursor.position, ", so readers may have ",
                       "passed this one. Wait for a step's asynchronous puts before the next."));
    }
    throw Error(ErrorCode::workflow,
                text("before its restart, this rank had moved on to step ", rank.cursor.position,
                     " without putting this one, and readers may have too. Put the same step ",
                     "numbers in every attempt."));
  }
  if (step < rank.cursor.position) return;
  if (variable.was_read_to_the_end) {
    throw Error(ErrorCode::workflow,
                "a reader has been told that there are no more steps, as an earlier attempt called "
                "`finish`. Call that only when the work is done, and not as a job fails.");
  }
  if (step < variable.passed_idle_ranks) throw_passed_idle_rank(variable);
  if (step < variable.presumed_absent) {
    throw Error(ErrorCode::workflow,
                text("`steps` of several names has passed over this step, because the rank had ",
                     "gone far beyond it in another variable. Put the variables of a step ",
                     "together, or raise the reader's `queue`."));
  }
}

/// For a step that earlier attempts completed: throws Error if this put cannot be a repeat.
void check_is_repeat(const Task& task, const Writers::Rank& rank, const AdmitPut& put) {
  if (put.resent) return;
  if (rank.cursor.refused && rank.cursor.refused->step == put.header.step) {
    throw Error(ErrorCode::workflow,
                "before its restart, this rank had moved on from the step although a put of it was "
                "refused. See the cause in that attempt's output.");
  }
  for (Variable* input : task.roles) {
    const Reader* reader = input->reader(put.client.task);
    if (!reader || !reader->is_past_earlier_attempts(put.client.rank)) continue;
    throw Error(
        ErrorCode::workflow,
        text("an earlier attempt has put this step, but never read step ",
             *reader->current(put.client.rank), " of ", in_quotes(input->label), ", so this is ",
             "no repeat. A restart goes on in the midst of its input: number its output by ",
             "the steps that it reads, and not by counting."));
  }
}

/// Whether the writer uses the step as a state that it overwrites, and not as part of a stream.
bool is_replaceable(const Variable& variable, const Writers::Rank& rank, Step step) {
  if (variable.has_only_latest_readers()) return true;
  const auto state = variable.steps.find(step);
  return state != variable.steps.end() && state->second.given == StepState::Given::nothing &&
         !state->second.given_parts &&
         (variable.kept() || variable.plan->readers.empty() || rank.overwrites(step));
}

}  // namespace

bool check_order(const Variable& variable, const Task& task, const AdmitPut& put) {
  const Step step = put.header.step;
  const Writers::Rank* rank = variable.writers.find(put.client);
  if (!variable.plan) {
    // A rank that joins late stays behind until it has put a step that readers have yet to pass.
    const bool is_behind = rank && rank->cursor.reach < step && !variable.deleted(step);
    if (is_behind && step < variable.passed_idle_ranks && !variable.steps.contains(step)) {
      throw_passed_idle_rank(variable);
    }
    return true;
  }
  if (!rank && is_declared_writer(*variable.plan, put.client)) {
    throw Error(ErrorCode::invalid, "this rank has finished the variable. Call finish last.");
  }
  if (!rank) {
    throw Error(ErrorCode::workflow, text("the workflow does not name ", describe(put.client),
                                          " as a writer of this variable. ",
                                          "Add it to the task's `writes`, or use another name."));
  }
  if (step < rank->cursor.base) {
    throw Error(ErrorCode::invalid,
                text("earlier iterations have put the steps before ", rank->cursor.base,
                     ". Put new steps in each, as by counting from $iteration."));
  }
  if (!put.resent) check_increasing(rank->cursor, step);
  const bool has_been_put = variable.steps.contains(step) || (variable.put_steps.contains(step) &&
                                                              !variable.empty_steps.contains(step));
  if (!has_been_put) {
    check_not_passed(variable, *rank, put);
    return step >= rank->cursor.position;
  }
  if (rank->repeats_left(step) < Writers::all_puts) {
    return !rank->repeats(step, put.box) || is_replaceable(variable, *rank, step);
  }
  check_is_repeat(task, *rank, put);
  return false;
}

}  // namespace hetstage::server
