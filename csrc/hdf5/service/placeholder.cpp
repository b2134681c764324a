#include "hdf5/service/placeholder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "hdf5/service/errors.hpp"
#include "hdf5/service/file_io.hpp"

namespace hetstage::hdf5 {
namespace {

constexpr std::string_view state_start = "State ";

/// Renames an ordinary file, since a workflow may leave nothing in the place of one in memory.
void set_aside(const std::string& path) {
  if (!is_ordinary_file(path) || stamp_of(path).size_bytes == 0) return;
  int number = 1;
  while (std::filesystem::exists(text(path, ".old", number))) ++number;
  const std::string kept = text(path, ".old", number);
  std::filesystem::rename(path, kept);
  print_warning(text(path, " is in the way of a file in memory, and is kept as ", kept, "."));
}

/// Sets both its times back by a nanosecond, so that a read in the same tick of the clock shows.
void watch_for_reads(int placeholder) {
  struct stat status;
  checked(::fstat(placeholder, &status), "fstat");
  const auto [seconds, nanoseconds] = status.st_mtim;
  const timespec earlier = nanoseconds ? timespec{seconds, nanoseconds - 1} : timespec{seconds - 1};
  const timespec times[] = {earlier, earlier};
  ::futimens(placeholder, times);
}

}  // namespace

FileStamp stamp_of(const std::string& path) {
  struct stat status;
  if (::stat(path.c_str(), &status) != 0) return {};
  return {wire::nanoseconds_of(status.st_mtim), status.st_size};
}

std::optional<wire::Placeholder> read_placeholder(const std::string& path) {
  return wire::read_placeholder(wire::open_to_look(path).get());
}

Descriptor make_placeholder(const StagedPath& name, wire::WriteId write) {
  const char* note =
      in_workflow()
          ? "This file's data is in a hetstage run. Name it in a task's `reads` to open it."
          : "This file's data is in a hetstage service. Open it under `hetstage exec --hdf5`.";
  Descriptor file;
  swap_in_file(name.path, [&](const std::string& hidden) {
    file = Descriptor(::open(hidden.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    struct stat status = {};
    ::fstat(file.get(), &status);
    const std::string content =
        text(wire::placeholder_start, "2\n", name.key, '\n', name.path, '\n', std::to_string(write),
             '\n', note, wire::inode_start, std::to_string(status.st_ino), '\n');
    // Closing a duplicate makes a network file system show the bytes to other hosts.
    if (!file || ::write(file.get(), content.data(), content.size()) != std::ssize(content) ||
        ::close(::dup(file.get())) != 0) {
      refuse("its folder takes no file. Check its permissions and its space.");
    }
    watch_for_reads(file.get());
    if (in_workflow()) set_aside(name.path);
  });
  return file;
}

void note_state(int placeholder, std::int64_t state, bool is_last) {
  const std::string line = text(state_start, std::to_string(state), '\n');
  write_at(placeholder, checked(::lseek(placeholder, 0, SEEK_CUR), "lseek"), line.data(),
           line.size());
  if (!is_last) return;
  checked(::close(::dup(placeholder)), "close");
  watch_for_reads(placeholder);
}

void check_state(const std::string& path, std::optional<wire::WriteId> write, std::int64_t state) {
  const Descriptor file = state > 0 ? wire::open_to_look(path) : Descriptor();
  const auto found = file ? wire::read_placeholder(file.get()) : std::nullopt;
  if (!found || write.value_or(found->write) != found->write) return;
  std::string bytes(size_of(file.get()), 0);
  read_at(file.get(), 0, bytes.data(), bytes.size());
  const auto line = bytes.rfind(text('\n', state_start));
  if (line == bytes.npos || std::atoll(&bytes[line + 1 + state_start.size()]) >= state) return;
  refuse("it is a copy of a file that was open, and has been changed since. Only the newest state ",
         "is kept. Copy it after its close, or use the mode `both`.");
}

wire::PathState inspect_path(const std::string& path) {
  const Descriptor file = wire::open_to_look(path);
  const wire::PathState found = wire::path_state_of(file.get());
  struct stat status;
  if (found.is_placeholder() && ::fstat(file.get(), &status) == 0 && wire::may_be_copied(status)) {
    const timespec times[] = {status.st_mtim, {.tv_nsec = UTIME_OMIT}};
    ::futimens(file.get(), times);
  }
  return found;
}

bool is_ordinary_file(const std::string& path) { return wire::path_state_at(path).is_ordinary(); }

std::string host_name() {
  char host[256] = {};
  ::gethostname(host, sizeof host - 1);
  return host;
}

void move_over(const std::string& from, const std::string& to) {
  if (struct stat old; ::stat(to.c_str(), &old) == 0) ::chmod(from.c_str(), old.st_mode & 0777);
  std::filesystem::rename(from, to);
}

void swap_in_file(const std::string& path, const std::function<void(const std::string&)>& write) {
  const std::filesystem::path final = path;
  const std::string hidden =
      final.parent_path() /
      text(wire::hidden_prefix, std::to_string(wire::id_from(path, host_name())));
  struct stat old;
  const bool replaces = ::stat(path.c_str(), &old) == 0 && S_ISREG(old.st_mode);
  try {
    write(hidden);
    if (replaces) ::chmod(hidden.c_str(), old.st_mode & 0777);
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
