#pragma once

#include <cstddef>
#include <string>

namespace hetstage::paging {

/// What the UMMAP_* variables say.
struct Settings {
  std::size_t node_limit_bytes = 0;
  bool dynamic = false;
  std::string group;
  bool bulk_sync = true;
  int mechanism = 0;

  /// Throws OsError for a value that makes no sense.
  static Settings from_environment();
};

}  // namespace hetstage::paging
