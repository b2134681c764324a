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
  using environment::choice, environment::flag, environment::raw, environment::refuse;
  const auto limit = environment::size_bytes("UMMAP_MEM_LIMIT");
  if (limit == 0) refuse("UMMAP_MEM_LIMIT", "Write a size above 0");
  const std::string group = raw("UMMAP_MEM_GROUP");
  if (group.size() > 128 || group.find('/') != group.npos) {
    refuse("UMMAP_MEM_GROUP", "Use up to 128 characters, and no '/'");
  }

  static_assert(UMMAP_USERFAULTFD == 1 && UMMAP_MPROTECT == 2);
  return {.node_limit_bytes = limit ? *limit : capacity_bytes() / 2,
          .dynamic = choice("UMMAP_MEM_MODE", {"static", "dynamic"}) == 1,
          .group = group,
          .bulk_sync = flag("UMMAP_BULK_SYNC", true),
          .mechanism = choice("UMMAP_MECHANISM", {"auto", "userfaultfd", "mprotect"})};
}

}  // namespace hetstage::paging
