#pragma once

#include <charconv>

#include "capi/arguments.hpp"
#include "client/frontend/json.hpp"

namespace hetstage::capi {

/// Of an attribute that is a number, or a list of `count`. Otherwise it throws BadArgument, having
/// written nothing.
inline void read_numbers(const Json& value, std::int64_t count, double* numbers,
                         const char* remedy) {
  const auto items = value.kind == Json::Kind::list ? std::span(value.items) : std::span(&value, 1);
  std::vector<double> found(items.size());
  bool fits = std::ssize(items) == count;
  for (std::size_t index = 0; fits && index < items.size(); ++index) {
    const std::string& digits = items[index].text;
    fits = items[index].kind == Json::Kind::number &&
           std::from_chars(digits.data(), digits.data() + digits.size(), found[index]).ec ==
               std::errc();
  }
  if (!fits) {
    refuse(BadArgument::type, "it is ", excerpt(value.dump()), ", not ", count,
           count == 1 ? " number. " : " numbers. ", remedy);
  }
  if (count > 0) std::ranges::copy(found, given(numbers, "numbers"));
}

}  // namespace hetstage::capi
