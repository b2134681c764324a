#pragma once

// C's pointers, structs and strings as the front end's arguments.

#include "capi/errors.hpp"

namespace hetstage::capi {

template <class T>
T* given(T* pointer, const char* what) {
  if (!pointer) refuse(BadArgument::value, what, " is NULL.");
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

/// A string that is to name something. It may still be unfit for that.
std::string_view non_null_name(const char* name, const char* what = "a variable");
std::string_view name_of(const char* name, const char* what = "a variable");
/// Checks the variable and its step, and makes them the subject of the call.
void set_subject(Subject& subject, const char* name, std::int64_t step);

std::size_t check_ndim(std::int32_t ndim);
void check_flags(std::uint32_t flags, std::uint32_t known);
/// `ndim` integers from 0 to 2**60.
Dims counts(const std::int64_t* values, std::size_t ndim, const char* what);
Layout parse_layout(const char* layout);

}  // namespace hetstage::capi
