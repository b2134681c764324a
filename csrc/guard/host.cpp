#include "guard/host.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <map>

namespace hetstage::guard {
namespace {

std::vector<std::string> names_in(const char* path) {
  std::vector<std::string> names;
  if (DIR* folder = ::opendir(path)) {
    while (const dirent* entry = ::readdir(folder)) names.push_back(entry->d_name);
    ::closedir(folder);
  }
  return names;
}

std::set<std::string> mpi_segments() {
  std::set<std::string> paths;
  for (const std::string& name : names_in("/dev/shm")) {
    for (const char* prefix :
         {"mpich_shm_", "mpich_vci_", "vader_segment.", "sm_segment.", "ucx_shm_posix_"}) {
      if (name.starts_with(prefix)) paths.insert("/dev/shm/" + name);
    }
  }
  return paths;
}

/// The kernel grants a write lease only if no process has the file open or mapped, so the segments
/// of live jobs stay.
void remove_if_abandoned(const std::string& path) {
  struct stat about{};
  if (::lstat(path.c_str(), &about) < 0 || about.st_uid != ::geteuid() || !about.st_size) return;
  const Descriptor segment(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (::fcntl(segment.get(), F_SETLEASE, F_WRLCK) == 0) ::unlink(path.c_str());
}

}  // namespace

Pipe::Pipe() {
  int ends[2];
  checked(::pipe2(ends, O_CLOEXEC), "pipe");
  reading = Descriptor(ends[0]);
  writing = Descriptor(ends[1]);
}

std::string read_some(int fd) {
  static char buffer[1 << 20];  // To which a program may enlarge its pipe.
  const auto size = ::read(fd, buffer, sizeof buffer);
  return size > 0 ? std::string(buffer, size) : "";
}

std::string read_file(const std::string& path) {
  const Descriptor file(checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC), path.c_str()));
  return read_some(file.get());
}

std::string host_name() {
  utsname system{};
  ::uname(&system);
  return system.nodename;
}

int cpu_count() {
  cpu_set_t allowed;
  return ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
}

std::vector<pid_t> descendants() {
  std::multimap<pid_t, pid_t> children;
  for (const std::string& name : names_in("/proc")) {
    if (!std::isdigit(name[0])) continue;
    const Descriptor file(::open(("/proc/" + name + "/stat").c_str(), O_RDONLY | O_CLOEXEC));
    const std::string stat = read_some(file.get());  // "PID (NAME) STATE PARENT ..."
    const auto name_end = stat.rfind(')');
    pid_t parent = 0;
    if (name_end != stat.npos && std::sscanf(&stat[name_end], ") %*c %d", &parent) == 1) {
      children.emplace(parent, std::stoi(name));
    }
  }
  std::vector<pid_t> found{::getpid()};
  for (std::size_t i = 0; i < found.size(); ++i) {
    while (const auto child = children.extract(found[i])) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

Cleanup::Cleanup() : older_segments_(mpi_segments()) {}

Cleanup::~Cleanup() {
  const auto remove = [](const char* path, const struct stat*, int, FTW*) {
    std::remove(path);
    return 0;
  };
  if (!scratch_.empty()) ::nftw(scratch_.c_str(), remove, 16, FTW_DEPTH | FTW_PHYS);
  for (const std::string& path : mpi_segments()) {
    if (!older_segments_.contains(path)) remove_if_abandoned(path);
  }
}

const std::string& Cleanup::scratch() {
  // A job's TMPDIR need not exist on each of its hosts.
  for (const char* parent : {static_cast<const char*>(std::getenv("TMPDIR")), "/tmp"}) {
    if (!scratch_.empty() || !parent || *parent != '/') continue;
    std::string path = std::string(parent) + "/hetstage-XXXXXX";
    if (::mkdtemp(path.data())) scratch_ = path;
  }
  if (scratch_.empty()) checked(-1, "cannot make a folder in TMPDIR or /tmp");
  return scratch_;
}

}  // namespace hetstage::guard
