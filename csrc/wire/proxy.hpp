#pragma once

// A client from outside that acts for a task's rank says so in the name of its group. The trace
// counts its calls as the rank's, and its session ends with the task's job.

#include <optional>

#include "base/text.hpp"

namespace hetstage::wire {

struct Principal {
  std::string task;
  int rank = 0;
};

/// `unique` sets the client apart from all others. No task's name has a space.
inline std::string proxy_group(const Principal& principal, std::uint64_t unique) {
  return text("for ", principal.task, ' ', principal.rank, ' ', unique);
}

/// From what the server calls the client.
inline std::optional<Principal> principal_of(const std::string& client) {
  constexpr std::string_view start = "group for ";
  if (!client.starts_with(start)) return std::nullopt;
  Principal principal;
  std::istringstream(client.substr(start.size())) >> principal.task >> principal.rank;
  return principal;
}

}  // namespace hetstage::wire
