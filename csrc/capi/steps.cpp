// Writing, following, releasing and deleting the steps of variables.

#include "capi/session.hpp"

using namespace hetstage;
using namespace hetstage::capi;

namespace {

void order(hetstage_stage* stage, const wire::Request& request) {
  client::expect<wire::Done>(session_of(stage)->client.ask(request, {}));
}

/// Makes them the subject of the call, and returns each once.
std::vector<std::string> check_names(Subject& subject, const char* const* names, int32_t count) {
  if (count < 1) refuse(HETSTAGE_ERR_ARGUMENT, "name at least one variable.");
  std::vector<std::string> distinct;
  for (int index = 0; index < count; ++index) {
    const std::string name = check_name(given(names, "names")[index]);
    if (std::ranges::count(distinct, name) > 0) continue;
    subject.name += (distinct.empty() ? "" : "', '") + name;
    distinct.push_back(name);
  }
  return distinct;
}

}  // namespace

hetstage_status hetstage_begin_step(hetstage_stage* stage, int64_t step, const char* const* names,
                                    int32_t count) {
  return guarded("begin", [&](Subject& subject) {
    subject.step = check_count(step, "step");
    std::optional<std::vector<std::string>> distinct;
    if (names) distinct = check_names(subject, names, count);
    session_of(stage)->client.begin_step(step, std::move(distinct));
  });
}

hetstage_status hetstage_end_step(hetstage_stage* stage) {
  return guarded("end_step", [&](Subject&) { session_of(stage)->client.end_step(false, {}); });
}

hetstage_status hetstage_abort_step(hetstage_stage* stage) {
  return guarded("abort_step", [&](Subject&) { session_of(stage)->client.end_step(true, {}); });
}

hetstage_status hetstage_next_step(hetstage_stage* stage, const char* const* names, int32_t count,
                                   uint32_t flags, double timeout, int64_t* step) {
  return guarded("steps of", [&](Subject& subject) {
    Session& session = *session_of(stage);
    const auto distinct = check_names(subject, names, count);
    check_flags(flags, HETSTAGE_LATEST);
    const Step after = result(step, "step");
    if (after != -1) check_count(after, "step, which must start at -1,");
    const auto wait = wait_for(timeout);
    wire::NextStep next{distinct, after, flags == HETSTAGE_LATEST, session.patience(wait)};
    const auto offered = session.client.next(next, wait);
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
    const wire::LatestStep latest{check_names(subject, names, count)};
    auto reply = session_of(stage)->client.ask(latest, {});
    *step = client::expect<wire::StepOffer>(std::move(reply)).step.value_or(-1);
  });
}

hetstage_status hetstage_release(hetstage_stage* stage, const char* name, int64_t step) {
  return guarded("release", [&](Subject& subject) {
    check_step(subject, name, step);
    session_of(stage)->client.release({subject.name, step}, {});
  });
}

hetstage_status hetstage_finish(hetstage_stage* stage, const char* name) {
  return guarded("finish", [&](Subject& subject) {
    subject.name = check_name(name);
    order(stage, wire::Finish{subject.name});
  });
}

hetstage_status hetstage_delete(hetstage_stage* stage, const char* name, int64_t step) {
  return guarded("delete", [&](Subject& subject) {
    check_step(subject, name, step);
    order(stage, wire::Delete{subject.name, step});
  });
}

hetstage_status hetstage_delete_all(hetstage_stage* stage, const char* name) {
  return guarded("delete", [&](Subject& subject) {
    subject.name = check_name(name);
    order(stage, wire::Delete{subject.name});
  });
}
