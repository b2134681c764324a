#include "client/frontend/arguments.hpp"

#include <charconv>

namespace hetstage::client {

bool is_name(std::string_view name) {
  int length = 0;
  for (; !name.empty(); ++length) {
    if (length == 255 || !is_printable(take_character(name))) return false;
  }
  return length > 0;
}

void refuse_name(std::string_view name, const char* what) {
  refuse(BadArgument::value, in_quotes(excerpt(name)), " cannot name ", what,
         ". Use 1 to 255 printable characters, in UTF-8.");
}

std::string_view check_field_name(std::string_view name) {
  bool is_valid = !name.empty();
  for (auto rest = name; is_valid && !rest.empty();) is_valid = take_character(rest).has_value();
  if (is_valid) return name;
  refuse(BadArgument::value, in_quotes(excerpt(name)),
         " cannot name a field. Use at least one character, in UTF-8.");
}

void refuse_count(const std::string& what, const std::string& value, BadArgument::Kind kind) {
  refuse(kind, what, " is ", value, ". Use an integer from 0 to 2**60.");
}

Wait wait_for(double timeout) {
  if (timeout >= forever) return {};
  if (timeout >= 0) return Wait::for_seconds(timeout);
  refuse(BadArgument::value, "timeout is ", timeout, ". Use seconds, or 0 to poll.");
}

std::optional<std::int64_t> take_count(std::string_view& text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || text.starts_with('-')) return std::nullopt;
  text.remove_prefix(end - text.data());
  return value;
}

std::optional<Dims> parse_counts(std::string_view text) {
  for (Dims values;;) {
    text.remove_prefix(std::min(text.find_first_not_of(", "), text.size()));
    if (text.empty()) return values;
    const auto value = take_count(text);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
}

}  // namespace hetstage::client
