#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hetstage::client {

/// JSON as Python's `json` module reads and writes it, which is how attrs and record dtypes are
/// stored. Unlike standard JSON it has NaN, Infinity, integers of any size and lone surrogates.
struct Json {
  enum class Kind { word, number, string, list, object };

  Kind kind = Kind::word;
  std::string text;  ///< A string's characters; a number, true, false or null as written.
  std::vector<Json> items;
  std::vector<std::string> keys;  ///< Of an object's items. Of equal keys, the last counts.

  /// Throws std::invalid_argument, whose message starts with `what`.
  static Json parse(std::string_view source, const char* what);
  static Json of(std::string value) { return {Kind::string, std::move(value)}; }

  const Json* find(std::string_view key) const;
  std::string dump() const;
};

}  // namespace hetstage::client
