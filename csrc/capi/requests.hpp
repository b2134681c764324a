#pragma once

// Puts and gets that have returned while they still use the caller's elements.

#include <future>

#include "capi/session.hpp"

struct hetstage_request {
  std::shared_ptr<hetstage::capi::Session> session;
  hetstage::capi::Subject subject;

  // Either a borrowed put,
  std::shared_ptr<hetstage::client::Lender::Loan> loan;
  // or the second half of a call, on a thread of its own.
  std::atomic<bool> cancelled = false;
  std::future<hetstage::capi::Failure> outcome;
};

namespace hetstage::capi {

/// Runs `work` on a new thread. A pool could fill up with gets that wait for a put in its queue.
hetstage_request* in_background(std::shared_ptr<Session> session, const Subject& subject,
                                client::Wait wait, bool is_put,
                                std::function<void(const client::Wait&)> work);

}  // namespace hetstage::capi
