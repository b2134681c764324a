#include "capi/requests.hpp"

namespace hetstage::capi {
namespace {

bool is_over(hetstage_request& request) {
  if (request.loan) return request.session->client.lender().is_over(*request.loan);
  return request.outcome.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

enum class Ending { wait, test, cancel };

hetstage_status conclude(const char* call, hetstage_request** handle, Ending ending) {
  return guarded(call, [&](Subject& subject) -> hetstage_status {
    hetstage_request* request = result(handle, "request");
    if (!request) return HETSTAGE_OK;
    if (request->session->inherited()) {
      *handle = nullptr;  // It cannot be destroyed without its thread.
      refuse(HETSTAGE_ERR_UNAVAILABLE, "the request belongs to the parent process.");
    }
    if (ending == Ending::test && !is_over(*request)) return HETSTAGE_PENDING;
    const std::unique_ptr<hetstage_request> owned(std::exchange(*handle, nullptr));
    request->cancelled = ending == Ending::cancel;
    if (!request->loan) return report(request->outcome.get());
    subject = request->subject;
    request->session->client.lender().reclaim(*request->loan, {});
    return HETSTAGE_OK;
  });
}

}  // namespace

hetstage_request* in_background(std::shared_ptr<Session> session, const Subject& subject,
                                client::Wait wait, bool is_put,
                                std::function<void(const client::Wait&)> work) {
  std::unique_ptr<hetstage_request> made(new hetstage_request{session, subject});
  hetstage_request& request = *made;
  wait.check_interrupt = [&request] {
    if (request.cancelled) refuse(HETSTAGE_ERR_CANCELLED, "the request was cancelled.");
  };
  auto run = [&request, wait, is_put, work = std::move(work)]() mutable {
    Failure outcome;
    try {
      work(wait);
    } catch (...) {
      outcome = caught(request.subject);
    }
    work = nullptr;  // Its lease must not last until the caller looks.
    request.session->end_work(is_put);
    return outcome;
  };
  session->begin_work(is_put);
  try {
    request.outcome = std::async(std::launch::async, std::move(run));
  } catch (...) {
    session->end_work(is_put);
    throw;
  }
  return made.release();
}

}  // namespace hetstage::capi

using namespace hetstage::capi;

hetstage_status hetstage_wait(hetstage_request** request) {
  return conclude("wait", request, Ending::wait);
}

hetstage_status hetstage_test(hetstage_request** request) {
  return conclude("test", request, Ending::test);
}

hetstage_status hetstage_cancel(hetstage_request** request) {
  return conclude("cancel", request, Ending::cancel);
}
