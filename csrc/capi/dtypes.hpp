#pragma once

// NumPy's dtypes, in the very text that src/hetstage/arrays/dtypes.py gives them.

#include "client/frontend/json.hpp"
#include "include/hetstage.h"
#include "wire/messages.hpp"

namespace hetstage::capi {

/// There is one for each canonical text, and it lasts as long as the process.
struct Dtype {
  wire::ElementType type;
  Json json;
  const Dtype* base = this;           ///< Of a sub-array, such as "(3,)f4": its elements' dtype.
  Dims shape;                         ///< Of a sub-array.
  std::vector<const Dtype*> formats;  ///< Of a record: one for each member.
  std::vector<hetstage_field> fields;

  const char* c_str() const { return type.text.c_str(); }
  /// Of a member that the record has.
  const Dtype& format(const std::string& name) const {
    return *formats[type.member(name) - type.members.data()];
  }
};

/// Throws Failure if the text names no dtype. Thread-safe.
const Dtype& dtype_of(std::string_view text);

struct Member {
  std::string name;
  const Dtype* format;
  std::int64_t offset_bytes;
};

const Dtype& record_of(const std::vector<Member>& members, std::int64_t size_bytes);

}  // namespace hetstage::capi
