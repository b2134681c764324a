#pragma once

// The rules for names, steps and timeouts, which are the same in every language.

#include <span>

#include "base/text.hpp"
#include "client/frontend/utf8.hpp"
#include "client/wait.hpp"
#include "wire/messages.hpp"

namespace hetstage::client {

/// An argument that the front end refuses. Nothing has been sent.
class BadArgument : public std::runtime_error {
 public:
  /// In Python: ValueError, IndexError and TypeError. In C: ERR_ARGUMENT, ERR_BOUNDS and ERR_TYPE.
  enum Kind { value, bounds, type };

  BadArgument(Kind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}

  const Kind kind;
};

template <class... Part>
[[noreturn, gnu::cold]] void refuse(BadArgument::Kind kind, const Part&... parts) {
  throw BadArgument(kind, text(parts...));
}

/// Whether it can name a variable or an attribute: 1 to 255 printable characters, in UTF-8.
bool is_name(std::string_view name);
[[noreturn]] void refuse_name(std::string_view name, const char* what = "a variable");

inline std::string_view check_name(std::string_view name, const char* what = "a variable") {
  if (!is_name(name)) refuse_name(name, what);
  return name;
}

/// NumPy allows any text for a field of records, so this only refuses what is empty or not UTF-8.
std::string_view check_field_name(std::string_view name);

/// Makes `distinct` the checked names that `name_at` gives, each once. It must be empty, or the
/// result of an earlier call: a loop that repeats its names then pays one comparison for each.
template <class NameAt>
void check_names(std::vector<std::string>& distinct, std::int64_t count, const NameAt& name_at) {
  if (count < 1) refuse(BadArgument::value, "give at least one name.");
  std::int64_t index = 0;
  while (index < std::min(count, std::ssize(distinct)) && distinct[index] == name_at(index))
    ++index;
  distinct.resize(index);
  for (; index < count; ++index) {
    const std::string_view name = check_name(name_at(index));
    if (std::ranges::find(distinct, name) == distinct.end()) distinct.emplace_back(name);
  }
}

/// Refuses a step, an extent or the like, whose value may be too large for any integer type.
[[noreturn]] void refuse_count(const std::string& what, const std::string& value,
                               BadArgument::Kind kind = BadArgument::value);

inline bool is_count(std::int64_t value) { return value >= 0 && value <= max_extent; }

inline std::int64_t check_count(std::int64_t value, const char* what) {
  if (!is_count(value)) refuse_count(what, std::to_string(value));
  return value;
}

/// Timeouts of at least this many seconds never run out.
inline constexpr double forever = 1e300;

Wait wait_for(double timeout);

/// What the server is told of a wait. It proves deadlocks from the waits of processes that are
/// `alone`: they have no other thread and no asynchronous call that could end the wait.
inline wire::WaitMode wait_mode_of(const Wait& wait, bool blocking, bool alone) {
  return {blocking, blocking && alone, wait.deadline.has_value()};
}

/// Removes the digits that start a text, and returns their value. Nothing if there are none.
std::optional<std::int64_t> take_count(std::string_view& text);
/// "2, 0, 1", with or without a last comma.
std::optional<Dims> parse_counts(std::string_view text);

}  // namespace hetstage::client
