#pragma once

#include <map>

#include "client/frontend/json.hpp"

namespace hetstage::client {

/// The attrs of a put of `ndim` axes, checked, in the spelling of Python's `json.dumps`. Throws
/// BadArgument, or std::invalid_argument if the text is not JSON.
std::string check_attrs(std::string_view source, std::size_t ndim);

/// The attrs of a step. Later puts add keys and replace values.
class MergedAttrs {
 public:
  MergedAttrs() = default;
  /// From those of its puts, oldest first.
  explicit MergedAttrs(const std::vector<std::string>& objects);

  /// In the order in which they first came.
  const std::vector<std::string>& keys() const { return keys_; }
  /// The value as JSON. Null if there is no such key.
  const std::string* find(const std::string& key) const;
  /// A JSON object.
  std::string dump() const;

  void set(const std::string& key, const Json& value);

 private:
  std::map<std::string, std::string> values_;
  std::vector<std::string> keys_;
};

}  // namespace hetstage::client
