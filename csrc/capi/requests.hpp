#pragma once

// Puts and gets that have returned while they still use the caller's elements.

#include "capi/stage.hpp"

struct hetstage_request {
  std::shared_ptr<hetstage::capi::StageState> state;
  hetstage::capi::Subject subject;

  // Either a borrowed put,
  std::shared_ptr<hetstage::client::LoanTable::Loan> loan;
  // or an asynchronous call.
  std::shared_ptr<hetstage::client::AsyncCall> call;
};
