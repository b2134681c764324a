#include "capi/requests.hpp"

namespace hetstage::capi {
namespace {

bool is_over(hetstage_request& request) {
  if (request.loan) return request.state->client.loans().is_over(*request.loan);
  return request.call->is_over();
}

enum class Ending { wait, test, cancel };

hetstage_status conclude(const char* call, hetstage_request** handle, Ending ending) {
  return guarded(call, [&](Subject& subject) -> hetstage_status {
    hetstage_request* request = result(handle, "request");
    if (!request) return HETSTAGE_OK;
    if (request->state->inherited()) {
      *handle = nullptr;  // It cannot be destroyed without its thread.
      throw Error(ErrorCode::unavailable, "the request belongs to the parent process.");
    }
    if (ending == Ending::test && !is_over(*request)) return HETSTAGE_PENDING;
    const std::unique_ptr<hetstage_request> owned(std::exchange(*handle, nullptr));
    subject = request->subject;
    if (request->loan) {
      request->state->client.loans().reclaim(*request->loan, {});
      return HETSTAGE_OK;
    }
    AsyncCall& pending = *request->call;
    if (ending == Ending::cancel) pending.cancel();
    pending.await({});
    pending.mark_seen();
    if (pending.was_cancelled())
      throw Failure{HETSTAGE_ERR_CANCELLED, "the request was cancelled."};
    if (const auto failure = pending.failure()) std::rethrow_exception(failure);
    return HETSTAGE_OK;
  });
}

}  // namespace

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
