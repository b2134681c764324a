#pragma once

// The small file that stands at a staged file's path, for `glob` and for libraries that look before
// they open. wire/placeholder.hpp has its format.

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "hdf5/service/settings.hpp"
#include "wire/placeholder.hpp"

namespace hetstage::hdf5 {

/// When a path was last written, and its size. Version 1 knows its ordinary files by it.
struct FileStamp {
  std::int64_t nanoseconds = 0, size_bytes = 0;
  HETSTAGE_FIELDS(nanoseconds, size_bytes)
};

FileStamp stamp_of(const std::string& path);

std::optional<wire::Placeholder> read_placeholder(const std::string& path);
/// Returns it, open.
Descriptor make_placeholder(const StagedPath& name, wire::WriteId write);

/// Writes the number of the flush into the placeholder, so that an outdated copy can be told.
void note_state(int placeholder, std::int64_t state, bool is_last);
/// Throws if the placeholder at the path is a copy that was made before that flush. With `write`,
/// only a placeholder of that write is checked.
void check_state(const std::string& path, std::optional<wire::WriteId> write, std::int64_t state);

/// What is at the path, for an open. Since libraries read a file's signature before they open it,
/// a placeholder there no longer counts as one that may have been copied.
wire::PathState inspect_path(const std::string& path);

/// Whether there is something at the path that is no placeholder.
bool is_ordinary_file(const std::string& path);

/// What programs are to take for ENOENT.
struct NoSuchFile : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::string host_name();

/// Has `write` make a hidden file, which then takes the place of `path` at once.
void swap_in_file(const std::string& path, const std::function<void(const std::string&)>& write);
/// Renames a file onto another, whose permissions it takes.
void move_over(const std::string& from, const std::string& to);

}  // namespace hetstage::hdf5
