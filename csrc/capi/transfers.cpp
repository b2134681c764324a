// Puts and gets of the caller's own arrays.

#include "capi/requests.hpp"
#include "client/frontend/recycled.hpp"

using namespace hetstage;
using namespace hetstage::capi;

namespace {

/// The checked arguments of a put.
struct PutCall {
  PutCall(Subject& subject, hetstage_stage* stage, const char* name, Step step,
          const hetstage_array* block, const hetstage_placement* where, double timeout,
          bool blocking)
      : state(state_of(stage)), wait(wait_for(timeout)) {
    set_subject(subject, name, step);
    const Array array = check_array(block, Access::read);
    describe_put(*put, subject, array, where, state->wait_mode(wait, blocking));
    source = source_of(array, put->header.type);
  }

  /// Gives the subject its box.
  std::unique_ptr<hetstage_request> make_request(Subject& subject) const {
    subject.set_box(box_text(*put));
    return std::make_unique<hetstage_request>(state, subject.detached());
  }

  const std::shared_ptr<StageState>& state;
  const Wait wait;
  const Recycled<wire::Put> put;
  BlockSource source;
};

/// The checked arguments of a get.
struct GetCall {
  GetCall(const hetstage_array* array, const hetstage_selection* what)
      : out(check_array(array, Access::write)), query(what, &out, form_for(out)) {}

  void finish(const GetResult& answer) const {
    query.check_bounds(answer.delivery());
    query.fill(out, answer);
  }

  Array out;
  Query query;
};

/// Its state counts it for as long as it lives.
struct AsyncGetCall : GetCall {
  AsyncGetCall(std::shared_ptr<StageState> owner, GetCall call)
      : GetCall(std::move(call)), state(std::move(owner)) {
    ++state->async_gets;
  }
  ~AsyncGetCall() { --state->async_gets; }

  std::shared_ptr<StageState> state;
};

}  // namespace

hetstage_status hetstage_put(hetstage_stage* stage, const char* name, int64_t step,
                             const hetstage_array* block, const hetstage_placement* where,
                             double timeout) {
  return guarded("put", [&](Subject& subject) {
    const PutCall call(subject, stage, name, step, block, where, timeout, true);
    with_box(
        subject, [&] { return box_text(*call.put); },
        [&] { call.state->client.put(*call.put, call.source, call.wait); });
  });
}

hetstage_status hetstage_put_block(hetstage_stage* stage, const char* name, int64_t step,
                                   const hetstage_array* block, const char* attrs, double timeout) {
  return guarded("put_block", [&](Subject& subject) {
    const hetstage_placement whole{.version = HETSTAGE_ABI, .attrs = attrs};
    const PutCall call(subject, stage, name, step, block, &whole, timeout, true);
    call.state->client.put_block(*call.put, call.source, call.wait);
  });
}

hetstage_status hetstage_put_async(hetstage_stage* stage, const char* name, int64_t step,
                                   const hetstage_array* block, const hetstage_placement* where,
                                   double timeout, hetstage_request** request) {
  return guarded("put", [&](Subject& subject) {
    result(request, "request") = nullptr;
    const PutCall call(subject, stage, name, step, block, where, timeout, false);
    auto made = call.make_request(subject);
    made->call = call.state->client.put_async(*call.put, call.source, {call.wait.deadline});
    *request = made.release();
  });
}

hetstage_status hetstage_put_borrowed(hetstage_stage* stage, const char* name, int64_t step,
                                      const hetstage_array* block, const hetstage_placement* where,
                                      double timeout, hetstage_request** request) {
  return guarded("put", [&](Subject& subject) {
    result(request, "request") = nullptr;
    const PutCall call(subject, stage, name, step, block, where, timeout, true);
    auto made = call.make_request(subject);
    made->loan = call.state->client.lend(*call.put, call.source, call.wait);
    *request = made.release();
  });
}

hetstage_status hetstage_get(hetstage_stage* stage, const char* name, int64_t step,
                             const hetstage_array* out, const hetstage_selection* what,
                             double timeout) {
  return guarded("get", [&](Subject& subject) {
    StageState& state = *state_of(stage);
    set_subject(subject, name, step);
    const auto wait = wait_for(timeout);
    const GetCall call(out, what);
    const Recycled<wire::Get> get;
    call.query.describe(*get, subject, state.wait_mode(wait));
    const auto finish = [&](const GetResult& answered) { call.finish(answered); };
    with_box(
        subject, [&] { return call.query.box_text(); },
        [&] { state.client.get(*get, wait, finish); });
  });
}

hetstage_status hetstage_get_block(hetstage_stage* stage, const char* name, int64_t step,
                                   int64_t position, const hetstage_array* out,
                                   const hetstage_selection* what, double timeout) {
  return guarded("get_block", [&](Subject& subject) {
    StageState& state = *state_of(stage);
    set_subject(subject, name, step);
    const auto wait = wait_for(timeout);
    const BlockChoice choice{check_count(position, "position")};
    const GetCall call(out, what);
    wire::Get get;
    call.query.describe(get, subject, state.wait_mode(wait));
    const auto finish = [&](const GetResult& answered) { call.finish(answered); };
    with_box(
        subject, [&] { return call.query.box_text(); },
        [&] { state.client.get_block(std::move(get), choice, wait).finish(wait, finish); });
  });
}

hetstage_status hetstage_get_async(hetstage_stage* stage, const char* name, int64_t step,
                                   const hetstage_array* out, const hetstage_selection* what,
                                   double timeout, hetstage_request** request) {
  return guarded("get", [&](Subject& subject) {
    result(request, "request") = nullptr;
    const auto& state = state_of(stage);
    set_subject(subject, name, step);
    const auto wait = wait_for(timeout);
    auto call = std::make_shared<AsyncGetCall>(state, GetCall(out, what));
    subject.set_box(call->query.box_text());
    auto made = std::make_unique<hetstage_request>(state, subject.detached());
    wire::Get get;
    call->query.describe(get, subject, state->wait_mode(wait, false));
    auto operation = std::make_shared<GetOperation>(state->client.get(std::move(get)));
    made->call = state->client.await_async(
        std::move(operation), {wait.deadline},
        [call = std::move(call)](const GetResult& answered) { call->finish(answered); });
    *request = made.release();
  });
}
