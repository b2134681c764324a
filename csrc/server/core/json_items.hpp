#pragma once

#include <string_view>
#include <tuple>
#include <utility>

namespace hetstage::server {

/// Calls `visit` with the key and the value's text of each member of a JSON object, or with each
/// string of a list. Escapes stay as they are. Clients have checked the text; any other is
/// harmless.
template <class Visit>
void for_each_json_item(std::string_view json, const Visit& visit) {
  std::size_t key_start = 0;
  std::size_t key_end = 0;
  int depth = 0;
  for (std::size_t at = 0; at < json.size(); ++at) {
    const char letter = json[at];
    if (letter == '"') {
      const auto start = at + 1;
      while (++at < json.size() && json[at] != '"') at += json[at] == '\\';
      if (key_end == 0) std::tie(key_start, key_end) = std::pair(start, at);
      continue;
    }
    depth += (letter == '{' || letter == '[') - (letter == '}' || letter == ']');
    if (key_end == 0 || (depth != 0 && (depth != 1 || letter != ','))) continue;
    const auto value = std::min(json.find_first_not_of(": ", key_end + 1), at);
    visit(json.substr(key_start, key_end - key_start), json.substr(value, at - value));
    key_end = 0;
  }
}

}  // namespace hetstage::server
