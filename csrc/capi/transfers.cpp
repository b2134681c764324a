// Puts and gets of the caller's own arrays.

#include "capi/blocks.hpp"
#include "capi/requests.hpp"

using namespace hetstage;
using namespace hetstage::capi;

namespace {

/// The checked arguments of a put.
struct Putting {
  Putting(Subject& subject, hetstage_stage* stage, const char* name, Step step,
          const hetstage_array* block, const hetstage_placement* where, double timeout,
          bool blocking)
      : session(session_of(stage)) {
    check_step(subject, name, step);
    wait = wait_for(timeout);
    const Array array = check_array(block, Access::read);
    put = describe_put(subject, array, where, session->patience(wait, blocking));
    contents = contents_of(array, put.header.type);
  }

  client::Writing send() { return session->client.put(std::move(put), std::move(contents)); }

  const std::shared_ptr<Session>& session;
  client::Wait wait;
  wire::Put put;
  client::Contents contents;
};

/// A get, in two halves, so that the second can run on another thread.
struct Getting {
  Getting(Subject& subject, const hetstage_array* array, const hetstage_selection* what)
      : out(check_array(array, Access::write)), query(what, &out, form_for(out)) {
    subject.box = query.box_text();
  }

  void send(Session& session, const Subject& subject, wire::Patience patience) {
    reading = std::make_unique<client::Reading>(
        session.client.get(query.request(subject, false, patience)));
  }
  void finish(const client::Wait& wait) {
    reading->await(wait);
    query.check_bounds(reading->delivery());
    query.fill(out, *reading);
  }

  Array out;
  Query query;
  std::unique_ptr<client::Reading> reading;
};

}  // namespace

hetstage_status hetstage_put(hetstage_stage* stage, const char* name, int64_t step,
                             const hetstage_array* block, const hetstage_placement* where,
                             double timeout) {
  return guarded("put", [&](Subject& subject) {
    Putting call(subject, stage, name, step, block, where, timeout, true);
    call.send().finish(call.wait);
  });
}

hetstage_status hetstage_put_async(hetstage_stage* stage, const char* name, int64_t step,
                                   const hetstage_array* block, const hetstage_placement* where,
                                   double timeout, hetstage_request** request) {
  return guarded("put", [&](Subject& subject) {
    result(request, "request") = nullptr;
    Putting call(subject, stage, name, step, block, where, timeout, false);
    *request = in_background(call.session, subject, call.wait, true,
                             [writing = std::make_shared<client::Writing>(call.send())](
                                 const client::Wait& wait) { writing->finish(wait); });
  });
}

hetstage_status hetstage_put_borrowed(hetstage_stage* stage, const char* name, int64_t step,
                                      const hetstage_array* block, const hetstage_placement* where,
                                      double timeout, hetstage_request** request) {
  return guarded("put", [&](Subject& subject) {
    result(request, "request") = nullptr;
    Putting call(subject, stage, name, step, block, where, timeout, true);
    std::unique_ptr<hetstage_request> made(new hetstage_request{call.session, subject});
    made->loan =
        call.session->client.lend(std::move(call.put), std::move(call.contents), call.wait);
    *request = made.release();
  });
}

hetstage_status hetstage_get(hetstage_stage* stage, const char* name, int64_t step,
                             const hetstage_array* out, const hetstage_selection* what,
                             double timeout) {
  return guarded("get", [&](Subject& subject) {
    Session& session = *session_of(stage);
    check_step(subject, name, step);
    const auto wait = wait_for(timeout);
    Getting call(subject, out, what);
    call.send(session, subject, session.patience(wait));
    call.finish(wait);
  });
}

hetstage_status hetstage_get_async(hetstage_stage* stage, const char* name, int64_t step,
                                   const hetstage_array* out, const hetstage_selection* what,
                                   double timeout, hetstage_request** request) {
  return guarded("get", [&](Subject& subject) {
    result(request, "request") = nullptr;
    const auto& session = session_of(stage);
    check_step(subject, name, step);
    const auto wait = wait_for(timeout);
    auto call = std::make_shared<Getting>(subject, out, what);
    call->send(*session, subject, session->patience(wait, false));
    *request = in_background(session, subject, wait, false,
                             [call = std::move(call)](const auto& wait) { call->finish(wait); });
  });
}
