// Writing, following, releasing and deleting the steps of variables.

#include "capi/stage.hpp"
#include "client/frontend/recycled.hpp"

using namespace hetstage;
using namespace hetstage::capi;

namespace {

void order(hetstage_stage* stage, const wire::Request& request) {
  expect<wire::Done>(state_of(stage)->client.ask(request, {}));
}

/// Checks them, and makes them the subject of the call. See `check_names` for `distinct`.
void read_names(std::vector<std::string>& distinct, Subject& subject, const char* const* names,
                int32_t count) {
  check_names(distinct, count, [&](auto at) { return non_null_name(given(names, "names")[at]); });
  subject.names = {names, std::size_t(count)};
}

}  // namespace

hetstage_status hetstage_begin_step(hetstage_stage* stage, int64_t step, const char* const* names,
                                    int32_t count) {
  return guarded("begin", [&](Subject& subject) {
    subject.step = check_count(step, "step");
    std::optional<std::vector<std::string>> distinct;
    if (names) read_names(distinct.emplace(), subject, names, count);
    state_of(stage)->client.begin_step(step, std::move(distinct));
  });
}

hetstage_status hetstage_end_step(hetstage_stage* stage) {
  return guarded("end_step", [&](Subject&) {
    StageState& state = *state_of(stage);
    state.client.end_step(false, state.wait_mode({}), {});
  });
}

hetstage_status hetstage_abort_step(hetstage_stage* stage) {
  return guarded("abort_step", [&](Subject&) { state_of(stage)->client.end_step(true, {}, {}); });
}

hetstage_status hetstage_next_step(hetstage_stage* stage, const char* const* names, int32_t count,
                                   uint32_t flags, double timeout, int64_t* step) {
  return guarded("steps of", [&](Subject& subject) {
    StageState& state = *state_of(stage);
    const Recycled<wire::NextStep> next;
    read_names(next->names, subject, names, count);
    check_flags(flags, HETSTAGE_LATEST);
    const Step after = result(step, "step");
    if (after != -1) check_count(after, "step, which must start at -1,");
    const auto wait = wait_for(timeout);
    next->after = after;
    next->latest = flags == HETSTAGE_LATEST;
    next->wait_mode = state.wait_mode(wait);
    const auto offered = state.client.next(*next, wait);
    *step = offered.value_or(after);
    return offered ? HETSTAGE_OK : HETSTAGE_END;
  });
}

hetstage_status hetstage_latest(hetstage_stage* stage, const char* name, int64_t* step) {
  return hetstage_latest_of(stage, &name, 1, step);
}

hetstage_status hetstage_latest_of(hetstage_stage* stage, const char* const* names, int32_t count,
                                   int64_t* step) {
  return guarded("latest", [&](Subject& subject) {
    result(step, "step") = -1;
    wire::LatestStep latest;
    read_names(latest.names, subject, names, count);
    auto reply = state_of(stage)->client.ask(latest, {});
    *step = expect<wire::StepOffer>(std::move(reply)).step.value_or(-1);
  });
}

hetstage_status hetstage_release(hetstage_stage* stage, const char* name, int64_t step) {
  return guarded("release", [&](Subject& subject) {
    set_subject(subject, name, step);
    state_of(stage)->client.release({name, step}, {});
  });
}

hetstage_status hetstage_finish(hetstage_stage* stage, const char* name) {
  return guarded("finish", [&](Subject& subject) {
    subject.name = name_of(name);
    order(stage, wire::Finish{name});
  });
}

hetstage_status hetstage_delete(hetstage_stage* stage, const char* name, int64_t step) {
  return guarded("delete", [&](Subject& subject) {
    set_subject(subject, name, step);
    order(stage, wire::Delete{name, step});
  });
}

hetstage_status hetstage_delete_all(hetstage_stage* stage, const char* name) {
  return guarded("delete", [&](Subject& subject) {
    subject.name = name_of(name);
    order(stage, wire::Delete{name});
  });
}
