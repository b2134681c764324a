#pragma once

// What stands at a staged file's path. A placeholder has HDF5's signature and no valid superblock,
// so nothing reads it as data. Three lines follow its first: the file's name in staging, the path
// at which it was written, and the id of that write. Version 1 has a step in place of the id.
// The writer's own has its inode on a later line, and so can be told from its copies.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <optional>

#include "base/descriptor.hpp"
#include "wire/files.hpp"

namespace hetstage::wire {

inline constexpr std::string_view placeholder_start = "\x89HDF\r\n\x1a\nhetstage-placeholder ";
inline constexpr std::string_view inode_start = "\nInode ";
/// Files whose names start with this are on their way to or from a path.
inline constexpr std::string_view hidden_prefix = ".hetstage-";

/// FNV-1a. Ids are stored, so they must not depend on the standard library.
template <class... Part>
WriteId id_from(const Part&... parts) {
  std::string bytes;
  (encode(bytes, parts), ...);
  WriteId id = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) id = (id ^ byte) * 0x100000001b3;
  return id | 1;
}

struct Placeholder {
  WriteId write = 0;
  std::string path;
  std::optional<StepName> version;  ///< Only in version 1.
  std::uint64_t inode = 0;          ///< Of the writer's own.
};

inline std::optional<Placeholder> read_placeholder(int fd) {
  char bytes[2 * 4096];
  std::string_view rest(bytes, std::max<ssize_t>(::pread(fd, bytes, sizeof bytes, 0), 0));
  if (!rest.starts_with(placeholder_start)) return std::nullopt;
  rest.remove_prefix(placeholder_start.size());
  std::string format, key, path, last;
  for (std::string* line : {&format, &key, &path, &last}) {
    *line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line->size() + 1, rest.size()));
  }
  const std::uint64_t number = std::strtoull(last.c_str(), nullptr, 10);
  std::uint64_t inode = 0;
  if (const auto line = rest.find(inode_start); line != rest.npos)
    std::from_chars(rest.data() + line + inode_start.size(), rest.data() + rest.size(), inode);
  if (format == "2") return Placeholder{number, path, std::nullopt, inode};
  if (format != "1") return std::nullopt;
  return Placeholder{id_from(key, number), path, StepName{key, static_cast<Step>(number)}};
}

/// Only an open makes NFS look afresh. Reads do not change the access time, if the file is ours.
inline Descriptor open_to_look(const std::string& path) {
  constexpr int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
  const int fd = ::open(path.c_str(), flags | O_NOATIME);
  return Descriptor(fd < 0 && errno == EPERM ? ::open(path.c_str(), flags) : fd);
}

inline std::int64_t nanoseconds_of(const timespec& time) {
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

/// Whether a program may have copied the placeholder, as `tar` does, or `mv` to another file
/// system: something has read it since it was written or last opened through HDF5.
inline bool may_be_copied(const struct stat& placeholder) {
  return nanoseconds_of(placeholder.st_atim) > nanoseconds_of(placeholder.st_mtim);
}

inline PathState path_state_of(int fd) {
  struct stat status;
  if (fd < 0 || ::fstat(fd, &status) != 0) return {};
  if (const auto found = read_placeholder(fd)) return {PathState::Kind::placeholder, found->write};
  return {PathState::Kind::ordinary,
          id_from(status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec)};
}

inline PathState path_state_at(const std::string& path) {
  return path_state_of(open_to_look(path).get());
}

}  // namespace hetstage::wire
