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

  const std::shared_ptr<Session>& session;
  client::Wait wait;
  wire::Put put;
  client::BlockSource contents;
};

/// The checked arguments of a get.
struct Getting {
  Getting(Subject& subject, const hetstage_array* array, const hetstage_selection* what)
      : out(check_array(array, Access::write)), query(what, &out, form_for(out)) {
    subject.box = query.box_text();
  }

  void finish(const client::GetResult& reading) const {
    query.check_bounds(reading.delivery());
    query.fill(out, reading);
  }

  Array out;
  Query query;
};

/// Its session counts it for as long as it lives.
struct AsyncGetting : Getting {
  AsyncGetting(std::shared_ptr<Session> owner, Getting getting)
      : Getting(std::move(getting)), session(std::move(owner)) {
    ++session->async_gets;
  }
  ~AsyncGetting() { --session->async_gets; }

  std::shared_ptr<Session> session;
};

}  // namespace

hetstage_status hetstage_put(hetstage_stage* stage, const char* name, int64_t step,
                             const hetstage_array* block, const hetstage_placement* where,
                             double timeout) {
  return guarded("put", [&](Subject& subject) {
    Putting call(subject, stage, name, step, block, where, timeout, true);
    call.session->client.put(call.put, call.contents, call.wait);
  });
}

hetstage_status hetstage_put_async(hetstage_stage* stage, const char* name, int64_t step,
                                   const hetstage_array* block, const hetstage_placement* where,
                                   double timeout, hetstage_request** request) {
  return guarded("put", [&](Subject& subject) {
    result(request, "request") = nullptr;
    Putting call(subject, stage, name, step, block, where, timeout, false);
    std::unique_ptr<hetstage_request> made(new hetstage_request{call.session, subject});
    made->call = call.session->client.put_async(std::move(call.put), std::move(call.contents),
                                                {call.wait.deadline});
    *request = made.release();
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
    session.client.get(call.query.request(subject, false, session.patience(wait)), wait,
                       [&](const client::GetResult& answered) { call.finish(answered); });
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
    auto call = std::make_shared<AsyncGetting>(session, Getting(subject, out, what));
    std::unique_ptr<hetstage_request> made(new hetstage_request{session, subject});
    auto reading = std::make_shared<client::GetOperation>(
        session->client.get(call->query.request(subject, false, session->patience(wait, false))));
    made->call = session->client.await_async(
        std::move(reading), {wait.deadline},
        [call = std::move(call)](const client::GetResult& answered) { call->finish(answered); });
    *request = made.release();
  });
}
