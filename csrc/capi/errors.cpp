#include "capi/errors.hpp"

#include <cstdio>

#include <cxxabi.h>

#include "base/error.hpp"

namespace hetstage::capi {
namespace {

thread_local char last_error[16 << 10];  // With no destructor, as exit handlers may still fail.

hetstage_status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid:
      return HETSTAGE_ERR_ARGUMENT;
    case ErrorCode::bad_index:
      return HETSTAGE_ERR_BOUNDS;
    case ErrorCode::timeout:
      return HETSTAGE_ERR_TIMEOUT;
    case ErrorCode::missing:
      return HETSTAGE_ERR_MISSING;
    case ErrorCode::peer_failed:
      return HETSTAGE_ERR_PEER_FAILED;
    case ErrorCode::full:
      return HETSTAGE_ERR_FULL;
    case ErrorCode::unavailable:
      return HETSTAGE_ERR_UNAVAILABLE;
    case ErrorCode::workflow:
      return HETSTAGE_ERR_WORKFLOW;
    case ErrorCode::plugin:
      return HETSTAGE_ERR_PLUGIN;
    case ErrorCode::server_failed:
      return HETSTAGE_ERR_SERVER_FAILED;
  }
  return HETSTAGE_ERR_SYSTEM;
}

Failure in_flight() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const BadArgument& error) {
    constexpr hetstage_status statuses[] = {HETSTAGE_ERR_ARGUMENT, HETSTAGE_ERR_BOUNDS,
                                            HETSTAGE_ERR_TYPE};
    return {statuses[error.kind], error.what()};
  } catch (const Error& error) {
    return {status_of(error.code()), error.what()};
  } catch (const std::invalid_argument& error) {
    return {HETSTAGE_ERR_ARGUMENT, text(error.what(), ".")};
  } catch (const std::bad_alloc&) {
    return {HETSTAGE_ERR_SYSTEM, "this process is out of memory."};
  } catch (const std::exception& error) {
    return {HETSTAGE_ERR_SYSTEM, text(error.what(), ".")};
  } catch (const abi::__forced_unwind&) {
    throw;
  } catch (...) {
    return {HETSTAGE_ERR_ARGUMENT, "a callback threw an exception. Return an error from it."};
  }
}

}  // namespace

std::string Subject::describe() const {
  std::string about = name.empty() ? "" : " " + in_quotes(std::string(name));
  if (!names.empty()) about += " " + listed(std::vector<std::string>(names.begin(), names.end()));
  if (step >= 0) about += " step " + std::to_string(step);
  return about + detail;
}

Failure caught(const Subject& subject) {
  try {
    Failure failure = in_flight();
    return {failure.status, subject.call + subject.describe() + ": " + failure.message};
  } catch (const std::bad_alloc&) {
    return {HETSTAGE_ERR_SYSTEM, "out of memory."};  // Short enough to need none.
  }
}

hetstage_status report(Failure failure) noexcept {
  if (failure.status < 0)
    std::snprintf(last_error, sizeof last_error, "%s", failure.message.c_str());
  return failure.status;
}

}  // namespace hetstage::capi

using namespace hetstage::capi;

const char* hetstage_version() { return HETSTAGE_RELEASE; }

uint32_t hetstage_abi() { return HETSTAGE_ABI; }

const char* hetstage_last_error() { return last_error; }

hetstage_status hetstage_set_error(hetstage_status status, const char* message) {
  return guarded("set_error", [&](Subject&) { return report({status, message ? message : ""}); });
}

const char* hetstage_status_name(hetstage_status status) {
#define NAME(code) \
  case code:       \
    return #code;
  switch (status) {
    NAME(HETSTAGE_OK)
    NAME(HETSTAGE_END)
    NAME(HETSTAGE_PENDING)
    NAME(HETSTAGE_ERR_ARGUMENT)
    NAME(HETSTAGE_ERR_BOUNDS)
    NAME(HETSTAGE_ERR_TYPE)
    NAME(HETSTAGE_ERR_TIMEOUT)
    NAME(HETSTAGE_ERR_MISSING)
    NAME(HETSTAGE_ERR_PEER_FAILED)
    NAME(HETSTAGE_ERR_FULL)
    NAME(HETSTAGE_ERR_UNAVAILABLE)
    NAME(HETSTAGE_ERR_WORKFLOW)
    NAME(HETSTAGE_ERR_PLUGIN)
    NAME(HETSTAGE_ERR_SERVER_FAILED)
    NAME(HETSTAGE_ERR_CANCELLED)
    NAME(HETSTAGE_ERR_SYSTEM)
  }
#undef NAME
  return "an unknown status";
}
