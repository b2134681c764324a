#pragma once

#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

namespace hetstage::client {

/// Removes the first character of a text that is not empty. Nothing if that is not UTF-8.
inline std::optional<char32_t> take_character(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  if (lead < 0xC0 || lead > 0xF4) return std::nullopt;
  const int more = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
  char32_t code = lead & (0x3F >> more);
  for (int taken = 0; taken < more; ++taken, text.remove_prefix(1)) {
    if (text.empty() || (text.front() & 0xC0) != 0x80) return std::nullopt;
    code = code << 6 | (text.front() & 0x3F);
  }
  constexpr char32_t least[] = {0, 0x80, 0x800, 0x10000};
  return code < least[more] || code > 0x10FFFF ? std::nullopt : std::optional(code);
}

inline void append_character(std::string& text, char32_t code) {
  int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(leads[more] | code >> 6 * more);
  while (more-- > 0) text += static_cast<char>(0x80 | (code >> 6 * more & 0x3F));
}

/// False for control characters, the no-break space and surrogates. It does not depend on a version
/// of Unicode, so a name that one program could put, every other can get.
inline bool is_printable(std::optional<char32_t> code) {
  return code >= U' ' && !(code >= 0x7Fu && code <= 0xA0u) && !(code >= 0xD800u && code < 0xE000u);
}

/// The start of a caller's text, for a message. What cannot be printed is escaped.
inline std::string excerpt(std::string_view text, std::size_t most_bytes = 60) {
  std::string shown;
  while (!text.empty() && shown.size() < most_bytes) {
    const unsigned first_byte = static_cast<unsigned char>(text.front());
    const auto code = take_character(text);
    if (is_printable(code)) {
      append_character(shown, *code);
    } else {
      char escape[16];
      const unsigned value = code.value_or(first_byte);
      std::snprintf(escape, sizeof escape, value < 0x100 ? "\\x%02x" : "\\u%04x", value);
      shown += escape;
    }
  }
  return text.empty() ? shown : shown + "...";
}

}  // namespace hetstage::client
