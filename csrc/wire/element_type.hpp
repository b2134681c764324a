#pragma once

#include "wire/codec.hpp"

namespace hetstage::wire {

struct FieldSpan {
  std::string name;
  std::int64_t offset_bytes = 0;
  std::int64_t size_bytes = 0;
  HETSTAGE_FIELDS(name, offset_bytes, size_bytes)
  bool operator==(const FieldSpan&) const = default;
};

struct ElementType {
  std::string text;  ///< Opaque to the server: NumPy's type string, or JSON for a record.
  std::int64_t size_bytes = 0;
  std::vector<FieldSpan> members;
  HETSTAGE_FIELDS(text, size_bytes, members)
  bool operator==(const ElementType&) const = default;

  const FieldSpan* member(const std::string& name) const {
    const auto found = std::ranges::find(members, name, &FieldSpan::name);
    return found == members.end() ? nullptr : &*found;
  }
};

}  // namespace hetstage::wire
