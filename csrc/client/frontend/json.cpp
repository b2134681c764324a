#include "client/frontend/json.hpp"

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "base/text.hpp"
#include "client/frontend/utf8.hpp"

namespace hetstage::client {
namespace {

// Python must be able to read whatever is accepted.
constexpr int max_depth = 200;
constexpr std::size_t max_digits = 4300;

constexpr std::string_view escaped = "\"\\\b\f\n\r\t/";
constexpr std::string_view escape_letters = "\"\\bfnrt/";

/// Moves the characters that start `from`, and need neither an escape nor decoding, to `to`.
void take_plain(std::string_view& from, std::string& to) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  const auto count = std::ranges::find_if_not(from, is_plain) - from.begin();
  to += from.substr(0, count);
  from.remove_prefix(count);
}

class Parser {
 public:
  Parser(std::string_view source, const char* what) : rest_(source), what_(what) {}

  Json document() {
    skip("\xEF\xBB\xBF");
    Json json = value(0);
    skip_space();
    if (!rest_.empty()) fail("the end");
    return json;
  }

 private:
  [[noreturn]] void fail(const char* wanted) const {
    throw std::invalid_argument(text(what_, " is not JSON: expected ", wanted, " at ",
                                     rest_.empty() ? "its end" : in_quotes(excerpt(rest_, 20))));
  }

  bool skip(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }
  std::size_t skip_any(const char* characters) {
    const auto count = std::min(rest_.find_first_not_of(characters), rest_.size());
    rest_.remove_prefix(count);
    return count;
  }
  void skip_space() { skip_any(" \t\r\n"); }
  bool token(std::string_view word) {
    skip_space();
    return skip(word);
  }

  Json value(int depth) {
    if (depth > max_depth) fail("less nesting");
    if (token("\"")) return Json::of(string());
    if (skip("[")) return container(Json::Kind::list, "]", depth);
    if (skip("{")) return container(Json::Kind::object, "}", depth);
    for (const char* word : {"true", "false", "null"}) {
      if (skip(word)) return {Json::Kind::word, word};
    }
    return number();
  }

  Json container(Json::Kind kind, const char* end, int depth) {
    Json json{kind};
    if (token(end)) return json;
    do {
      if (kind == Json::Kind::object) {
        if (!token("\"")) fail("a key in double quotes");
        json.keys.push_back(string());
        if (!token(":")) fail("a colon");
      }
      json.items.push_back(value(depth + 1));
    } while (token(","));
    if (!skip(end)) fail("a comma or a closing bracket");
    return json;
  }

  Json number() {
    const char* first = rest_.data();
    const auto digits = [&] {
      const auto count = skip_any("0123456789");
      if (count == 0 || count > max_digits) fail("a value");
    };
    if (!skip("NaN") && !skip("Infinity") && !skip("-Infinity")) {
      skip("-");
      if (!skip("0")) digits();
      if (skip(".")) digits();
      if (skip("e") || skip("E")) {
        if (!skip("+")) skip("-");
        digits();
      }
    }
    return {Json::Kind::number, {first, rest_.data()}};
  }

  std::string string() {
    std::string characters;
    while (take_plain(rest_, characters), !skip("\"")) {
      if (rest_.empty()) fail("a closing quote");
      const auto code = skip("\\") ? escape() : take_character(rest_);
      if (!code) fail("UTF-8");
      append_character(characters, *code);
    }
    return characters;
  }

  std::optional<char32_t> escape() {
    if (!skip("u")) {
      const auto letter = rest_.empty() ? rest_.npos : escape_letters.find(rest_.front());
      if (letter == rest_.npos) fail("an escape such as \\\\");
      rest_.remove_prefix(1);
      return escaped[letter];
    }
    const char32_t high = hexadecimal();
    const auto before = rest_;
    if (high >> 10 == 0xD800 >> 10 && skip("\\u")) {
      const char32_t low = hexadecimal();
      if (low >> 10 == 0xDC00 >> 10) return 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF));
    }
    rest_ = before;
    return high;
  }

  char32_t hexadecimal() {
    unsigned code = 0;
    const char* first = rest_.data();
    if (rest_.size() < 4 || std::from_chars(first, first + 4, code, 16).ptr != first + 4) {
      fail("four hexadecimal digits");
    }
    rest_.remove_prefix(4);
    return code;
  }

  std::string_view rest_;
  const char* what_;
};

void dump_string(std::string& out, std::string_view characters) {
  const auto unit = [&](unsigned code) {
    char digits[16];
    std::snprintf(digits, sizeof digits, "\\u%04x", code);
    out += digits;
  };
  out += '"';
  while (take_plain(characters, out), !characters.empty()) {
    const char32_t code = take_character(characters).value_or(0xFFFD);
    const auto letter = code < 0x80 ? escaped.find(char(code)) : escaped.npos;
    if (letter != escaped.npos) {
      out.append(1, '\\').append(1, escape_letters[letter]);
    } else if (code < 0x10000) {
      unit(code);
    } else {
      unit(0xD800 + ((code - 0x10000) >> 10));
      unit(0xDC00 + (code & 0x3FF));
    }
  }
  out += '"';
}

void dump_value(std::string& out, const Json& json) {
  if (json.kind == Json::Kind::string) return dump_string(out, json.text);
  const bool is_object = json.kind == Json::Kind::object;
  if (!is_object && json.kind != Json::Kind::list) return void(out += json.text);
  out += is_object ? '{' : '[';
  for (std::size_t index = 0; index < json.items.size(); ++index) {
    if (index > 0) out += ", ";
    if (is_object) dump_string(out, json.keys[index]), out += ": ";
    dump_value(out, json.items[index]);
  }
  out += is_object ? '}' : ']';
}

}  // namespace

Json Json::parse(std::string_view source, const char* what) {
  return Parser(source, what).document();
}

const Json* Json::find(std::string_view key) const {
  for (auto index = keys.size(); index-- > 0;) {
    if (keys[index] == key) return &items[index];
  }
  return nullptr;
}

std::string Json::dump() const {
  std::string out;
  dump_value(out, *this);
  return out;
}

}  // namespace hetstage::client
