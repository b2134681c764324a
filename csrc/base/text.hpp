#pragma once

// Wording for error messages.

#include <cstdint>
#include <iomanip>
#include <sstream>
#include <string>

namespace hetstage {

template <class... Part>
std::string text(const Part&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

inline std::string in_quotes(const std::string& name) { return "'" + name + "'"; }

/// "'a', 'b'".
template <class Names>
std::string listed(const Names& names) {
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ", ") + in_quotes(name);
  return list;
}

/// "1.5 GiB".
inline std::string size_text(std::int64_t bytes) {
  double value = bytes;
  for (const char* unit : {"B", "KiB", "MiB", "GiB"}) {
    if (value < 1024) return text(std::setprecision(4), value, ' ', unit);
    value /= 1024;
  }
  return text(std::setprecision(4), value, " TiB");
}

}  // namespace hetstage
