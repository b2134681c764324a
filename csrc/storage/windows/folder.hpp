#pragma once

// The folder that takes the allocations which name no file: HETSTAGE_WINDOWS_DIR.

#include "storage/windows/hints.hpp"

namespace hetstage::windows {

enum class Kind { window, memory };

/// Empty if there is none.
const std::string& folder();

/// What is to be done about one allocation.
struct Request : Hints {
  /// The file is the folder's, and named by the order of this process' allocations.
  bool is_automatic = false;
  /// The file was missing, before any rank came to open it.
  bool is_new = false;
};

/// The hints, with what the folder adds to them. `on_storage` is set. Throws OsError.
Request read_request(Handle info, Kind kind);

}  // namespace hetstage::windows
