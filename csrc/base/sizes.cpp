#include "base/sizes.hpp"

#include <algorithm>

namespace hetstage {
namespace {

/// Removes the longest prefix of `text` that has only these letters, and returns it.
std::string_view take_any_of(std::string_view& text, std::string_view letters) {
  const auto taken = text.substr(0, text.find_first_not_of(letters));
  text.remove_prefix(taken.size());
  return taken;
}

bool take_one_of(std::string_view& text, std::string_view letters) {
  const bool is_there = !text.empty() && letters.find(text[0]) != letters.npos;
  text.remove_prefix(is_there);
  return is_there;
}

}  // namespace

std::optional<std::int64_t> parse_size(std::string_view text) {
  constexpr std::string_view blanks = " \t\n\v\f\r", digits = "0123456789";
  take_any_of(text, blanks);
  const auto whole = take_any_of(text, digits);
  const auto decimals = take_one_of(text, ".") ? take_any_of(text, digits) : "";
  take_any_of(text, blanks);
  int power = 0;
  for (int next = 1; const char* prefix : {"kK", "mM", "gG", "tT", "pP"}) {
    if (power == 0 && take_one_of(text, prefix)) power = next;
    ++next;
  }
  const bool has_i = power > 0 && take_one_of(text, "iI");
  const int base = take_one_of(text, "bB") && !has_i ? 1000 : 1024;
  take_any_of(text, blanks);
  if (!text.empty() || (whole.empty() && decimals.empty())) return std::nullopt;

  // Integers only, so that "0.3GB" is exact.
  constexpr std::uint64_t most = std::uint64_t{1} << 60;
  std::uint64_t unit = 1, count = 0, fraction_bytes = 0;
  while (power-- > 0) unit *= base;
  for (const char digit : whole) count = std::min(count * 10 + (digit - '0'), most + 1);
  for (auto digit = decimals.rbegin(); digit != decimals.rend(); ++digit) {
    fraction_bytes = (fraction_bytes + (*digit - '0') * unit) / 10;
  }
  if (count > (most - fraction_bytes) / unit) return std::nullopt;
  return count * unit + fraction_bytes;
}

}  // namespace hetstage
