#pragma once

// The small file that stands at a staged file's path, for `glob` and for libraries that look before
// they open. It has HDF5's signature and no valid superblock, so nothing reads it as data.

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "hdf5/settings.hpp"
#include "wire/codec.hpp"

namespace hetstage::hdf5 {

struct Placeholder {
  std::string key;
  std::string path;  ///< Where it was written.
  std::int64_t version = 0;
};

/// When a path was last written, and its size.
struct Stamp {
  std::int64_t nanoseconds = 0, size_bytes = 0;
  HETSTAGE_FIELDS(nanoseconds, size_bytes)
};

Stamp stamp_of(const std::string& path);
/// Whether a program without the connector has since made an ordinary file there, or changed it.
bool is_written_over(const std::string& path, const Stamp& then);

std::optional<Placeholder> read_placeholder(const std::string& path);
/// In a workflow, that is left to the process that shows the names on each host.
void write_placeholder(const Name& name, std::int64_t version);

/// Whether there is something at the path that is no placeholder.
bool is_ordinary_file(const std::string& path);
/// Renames an ordinary file, since a workflow leaves nothing in the place of one in memory.
void set_aside(const std::string& path);

/// What programs are to take for ENOENT.
struct NoSuchFile : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Has `write` make a hidden file, which then takes the place of `path` at once.
void replace_file(const std::string& path, const std::function<void(const std::string&)>& write);

}  // namespace hetstage::hdf5
