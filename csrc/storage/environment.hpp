#pragma once

// Settings from environment variables. An empty one counts as not set. Bad values throw OsError.

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/os_error.hpp"
#include "base/sizes.hpp"

namespace hetstage::environment {

inline std::string raw(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

/// In lower case, and without white space.
inline std::string plain(const char* name) {
  std::string value;
  for (const unsigned char letter : raw(name)) {
    if (!std::isspace(letter)) value += static_cast<char>(std::tolower(letter));
  }
  return value;
}

[[noreturn]] inline void refuse(const char* name, const std::string& remedy) {
  fail(EINVAL, name, " is '", raw(name).substr(0, 200), "'. ", remedy, ".");
}

/// The index of its value among `choices`, or 0 if it is not set.
inline int choice(const char* name, const std::vector<std::string>& choices) {
  if (plain(name).empty()) return 0;
  const auto found = std::ranges::find(choices, plain(name));
  if (found == choices.end()) refuse(name, "Use one of " + listed(choices));
  return found - choices.begin();
}

/// None if the value means neither true nor false. Fortran's spellings count too.
inline std::optional<bool> truth_of(const std::string& value) {
  constexpr std::array no{"false", ".false.", "0", "no", "off"};
  constexpr std::array yes{"true", ".true.", "1", "yes", "on"};
  if (std::ranges::count(no, value)) return false;
  if (std::ranges::count(yes, value)) return true;
  return std::nullopt;
}

inline bool flag(const char* name, bool by_default = false) {
  const auto truth = plain(name).empty() ? by_default : truth_of(plain(name));
  if (!truth) refuse(name, "Write true or false");
  return *truth;
}

inline std::optional<std::size_t> size_bytes(const char* name) {
  if (plain(name).empty()) return std::nullopt;
  const auto size = parse_size(plain(name));
  if (!size) refuse(name, "Write a size, such as 65536, 512MiB or 2GB");
  return size;
}

}  // namespace hetstage::environment
