#pragma once

// Settings from environment variables. One that is not set is empty.

#include <cctype>
#include <cstdlib>
#include <string>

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

}  // namespace hetstage::environment
