#pragma once

// Checks of the plain arguments that calls share. All throw Failure.

#include <optional>

#include "capi/errors.hpp"
#include "client/frontend/utf8.hpp"
#include "client/wait.hpp"
#include "geometry/order.hpp"

namespace hetstage::capi {

template <class T>
T* given(T* pointer, const char* what) {
  if (!pointer) refuse(HETSTAGE_ERR_ARGUMENT, what, " is NULL.");
  return pointer;
}

/// Where the caller wants a result.
template <class T>
T& result(T* pointer, const char* what) {
  return *given(pointer, what);
}

void check_version(std::uint32_t version, const char* what);

/// A caller's struct; the defaults for null. Once a struct has grown, this must return a copy of as
/// much as the caller's version has.
template <class Struct>
const Struct& versioned(const Struct* pointer, const char* what) {
  static constexpr Struct defaults{HETSTAGE_ABI};
  if (!pointer) return defaults;
  check_version(pointer->version, what);
  return *pointer;
}

std::string check_name(const char* name, const char* what = "a variable");
std::int64_t check_count(std::int64_t value, const char* what);
std::size_t check_ndim(std::int32_t ndim);
void check_flags(std::uint32_t flags, std::uint32_t known);
/// Makes the variable and its step the subject of the call.
void check_step(Subject& subject, const char* name, std::int64_t step);

/// `ndim` integers from 0 to 2**60.
Dims counts(const std::int64_t* values, std::size_t ndim, const char* what);

/// The wait for a timeout in seconds.
client::Wait wait_for(double timeout);

Layout parse_layout(const char* layout);

/// Removes the digits that start a text. Nothing if there are none.
std::optional<std::int64_t> take_count(std::string_view& text);
/// "2, 0, 1", with or without a last comma.
std::optional<Dims> parse_counts(std::string_view text);

}  // namespace hetstage::capi
