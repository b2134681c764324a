#include "hdf5/placeholder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "hdf5/library.hpp"
#include "hdf5/workflow.hpp"

namespace hetstage::hdf5 {
namespace {

constexpr std::string_view placeholder_start = "\x89HDF\r\n\x1a\nhetstage-placeholder 1\n";

std::int64_t nanoseconds(const timespec& time) {
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

Stamp stamp_of(const std::string& path) {
  struct stat status;
  if (::stat(path.c_str(), &status) != 0) return {};
  return {nanoseconds(status.st_mtim), status.st_size};
}

bool is_written_over(const std::string& path, const Stamp& then) {
  // A file that is moved there keeps its time of modification, but not that of its last change.
  struct stat status;
  return ::stat(path.c_str(), &status) == 0 && nanoseconds(status.st_ctim) >= then.nanoseconds &&
         stamp_of(path).tied() != then.tied() && !read_placeholder(path);
}

std::optional<Placeholder> read_placeholder(const std::string& path) {
  std::ifstream file(path);
  std::string start(placeholder_start.size(), 0);
  Placeholder found;
  if (!file.read(start.data(), start.size()) || start != placeholder_start) return std::nullopt;
  std::getline(std::getline(file, found.key), found.path) >> found.version;
  return found;
}

void write_placeholder(const Name& name, std::int64_t version) {
  if (in_workflow()) return;
  replace_file(name.path, [&](const std::string& hidden) {
    std::ofstream file(hidden);
    file << placeholder_start << name.key << '\n' << name.path << '\n' << std::to_string(version);
    file << "\nThis file's data is in a hetstage service. Open it under `hetstage exec --hdf5`.\n";
    if (!file.flush()) refuse("its folder takes no file. Check its permissions and its space.");
  });
}

bool is_ordinary_file(const std::string& path) {
  std::ifstream file(path);
  std::string start(placeholder_start.size(), 0);
  return file && !(file.read(start.data(), start.size()) && start == placeholder_start);
}

void set_aside(const std::string& path) {
  if (!is_ordinary_file(path)) return;
  int number = 1;
  while (std::filesystem::exists(text(path, ".old", number))) ++number;
  const std::string kept = text(path, ".old", number);
  std::filesystem::rename(path, kept);
  tell_user(text(path, " is in the way of a file in memory, and is kept as ", kept, "."));
}

void replace_file(const std::string& path, const std::function<void(const std::string&)>& write) {
  const std::filesystem::path final = path;
  const std::string hidden =
      final.parent_path() / text(".hetstage-", std::hash<std::string>{}(path));
  try {
    write(hidden);
    // Renaming over a file makes ext4 write the new one out first, which takes milliseconds.
    const bool exchanged =
        is_regular_file(final) &&
        ::renameat2(AT_FDCWD, hidden.c_str(), AT_FDCWD, path.c_str(), RENAME_EXCHANGE) == 0;
    exchanged ? void(::unlink(hidden.c_str())) : std::filesystem::rename(hidden, final);
  } catch (...) {
    ::unlink(hidden.c_str());
    throw;
  }
}

}  // namespace hetstage::hdf5
