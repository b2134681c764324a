#pragma once

#include "client/frontend/json.hpp"
#include "wire/messages.hpp"

namespace hetstage::client {

/// One of NumPy's fixed-size dtypes: a scalar, a sub-array such as "(3,)f4", or a record.
///
/// However it was spelled, its structure has one canonical text, and only that text is sent and
/// stored. So two dtypes are equal exactly if their texts are. The text is part of the stored
/// formats (docs/stability.md). All that make one throw BadArgument.
class Dtype {
 public:
  struct Member {
    std::string name;
    const Dtype& format;
    std::int64_t offset_bytes;
  };

  /// From a type string ("f8", "<M8[ns]"), a sized name ("float64"), a shape in parentheses before
  /// one of those, or the JSON of a sub-array or a record.
  static Dtype parse(std::string_view spelling);
  static Dtype sub_array(const Dtype& base, const Dims& shape);
  static Dtype record(const std::vector<Member>& members, std::int64_t size_bytes,
                      const Json* titles = nullptr);

  const wire::ElementType& type() const { return type_; }
  const std::string& text() const { return type_.text; }
  std::int64_t size_bytes() const { return type_.size_bytes; }
  /// The axes of a sub-array; none for other dtypes.
  const Dims& shape() const { return shape_; }
  /// The dtype of a sub-array's elements; any other is its own.
  const Dtype& base() const { return shape_.empty() ? *this : parts_.front(); }
  /// The dtype of a member that the record has.
  const Dtype& format(const std::string& name) const {
    return parts_[type_.member(name) - type_.members.data()];
  }

  bool operator==(const Dtype& other) const { return text() == other.text(); }

 private:
  Dtype(std::string text, std::int64_t size_bytes);
  static Dtype scalar(std::string_view spelling);
  static Dtype from_json(const Json& json);
  /// The text as a JSON value, in which a scalar's has quotes.
  std::string as_json() const;

  wire::ElementType type_;
  Dims shape_;
  std::vector<Dtype> parts_;  ///< A sub-array's base, or the format of each member of a record.
};

}  // namespace hetstage::client
