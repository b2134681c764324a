#pragma once

// Our own parsers, each with what acts on its results. Any input may be refused; none may crash,
// or lead to a place outside the pool.

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace hetstage::fuzz {

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  /// Sound inputs, made by today's code.
  std::vector<std::string> (*seeds)();
};

extern const Target wire_target, journal_target, backup_target;

inline const Target& target_named(std::string_view name) {
  for (const Target* target : {&wire_target, &journal_target, &backup_target}) {
    if (target->name == name) return *target;
  }
  throw std::invalid_argument("the targets are wire, journal and backup");
}

}  // namespace hetstage::fuzz
