#include "storage/paging/settings.hpp"

#include <ummap.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <optional>
#include <vector>

#include "storage/environment.hpp"
#include "storage/paging/basics.hpp"

namespace hetstage::paging {
namespace {

using environment::plain;
using environment::raw;

[[noreturn]] void refuse(const char* name, const std::string& remedy) {
  fail(EINVAL, name, " is '", raw(name).substr(0, 80), "'. ", remedy);
}

std::optional<int> choice(const char* name, const std::vector<std::string>& choices) {
  const std::string value = plain(name);
  if (value.empty()) return std::nullopt;
  const auto found = std::ranges::find(choices, value);
  if (found == choices.end()) refuse(name, "Use one of " + listed(choices) + ".");
  return found - choices.begin();
}

/// "GB" is 10**9; "G" and "GiB" are 2**30.
std::optional<std::size_t> size(const char* name) {
  const std::string value = plain(name);
  if (value.empty()) return std::nullopt;
  double bytes = 0;
  std::string_view unit =
      std::from_chars(value.data(), value.data() + value.size(), bytes, std::chars_format::fixed)
          .ptr;
  if (const auto power = std::string_view("kmgtp").find(unit.empty() ? ' ' : unit[0]); power < 5) {
    unit.remove_prefix(1);
    bytes *= std::pow(unit == "b" ? 1000 : 1024, power + 1);
    if (unit == "i" || unit == "ib") unit = "";
  }
  if ((!unit.empty() && unit != "b") || !(bytes >= 1 && bytes <= 0x1p60)) {
    refuse(name, "Write a size, such as 512MiB or 2GB.");
  }
  return bytes;
}

/// The host's memory, or what this process' cgroups allow.
std::size_t capacity_bytes() {
  std::size_t least = ::sysconf(_SC_PHYS_PAGES) * page_bytes();
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == line.npos) continue;
    for (auto path = line.substr(line.find('/')) + '/'; !path.empty();) {
      path.resize(path.rfind('/'));
      std::ifstream file(unified ? "/sys/fs/cgroup" + path + "/memory.max"
                                 : "/sys/fs/cgroup/memory" + path + "/memory.limit_in_bytes");
      if (std::size_t limit; file >> limit) least = std::min(least, limit);
    }
  }
  return least;
}

}  // namespace

Settings Settings::from_environment() {
  const auto limit = size("UMMAP_MEM_LIMIT");
  const std::string group = raw("UMMAP_MEM_GROUP");
  if (group.size() > 128 || group.find('/') != group.npos) {
    refuse("UMMAP_MEM_GROUP", "Use up to 128 characters, and no '/'.");
  }
  const auto bulk =
      choice("UMMAP_BULK_SYNC", {"0", "1", "false", "true", "off", "on", "no", "yes"});
  static_assert(UMMAP_USERFAULTFD == 1 && UMMAP_MPROTECT == 2);
  return {.node_limit_bytes = limit ? *limit : capacity_bytes() / 2,
          .dynamic = choice("UMMAP_MEM_MODE", {"static", "dynamic"}) == 1,
          .group = group,
          .bulk_sync = bulk.value_or(1) % 2 == 1,
          .mechanism = choice("UMMAP_MECHANISM", {"auto", "userfaultfd", "mprotect"}).value_or(0)};
}

}  // namespace hetstage::paging
