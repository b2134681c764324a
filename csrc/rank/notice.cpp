#include "rank/notice.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

namespace hetstage::rank {
namespace {

/// Whether it is what Hydra or Open MPI makes the parent of a job's ranks, as `mpirun.openmpi` is.
bool is_launcher(char* name) {
  name[std::strcspn(name, ".")] = '\0';
  for (const char* known :
       {"hydra_pmi_proxy", "mpiexec", "mpirun", "orted", "orterun", "prted", "prterun"}) {
    if (!std::strcmp(name, known)) return true;
  }
  return false;
}

/// 0 if that is unknown, or if the process is a launcher.
pid_t parent_within_job(pid_t pid) {
  char path[32], line[256], name[32] = "";
  std::snprintf(path, sizeof path, "/proc/%d/status", pid);
  pid_t parent = 0;
  if (std::FILE* status = std::fopen(path, "re")) {
    while (std::fgets(line, sizeof line, status) && std::sscanf(line, "PPid: %d", &parent) != 1) {
      std::sscanf(line, "Name: %31s", name);
    }
    std::fclose(status);
  }
  return is_launcher(name) ? 0 : parent;
}

/// False within an MPI job that the rank has launched. On that job's other hosts, the guard's pid
/// is an unrelated process.
bool is_below(pid_t guard) {
  pid_t ancestor = ::getppid();
  while (ancestor && ancestor != guard) ancestor = parent_within_job(ancestor);
  return ancestor == guard;
}

}  // namespace

void give_notice(const char* what, int number, const char* detail) {
  const char* path = std::getenv("HETSTAGE_NOTICES");
  pid_t guard = 0;
  if (!path || std::sscanf(path, "/proc/%d", &guard) != 1 || !is_below(guard)) return;
  if (std::FILE* pipe = std::fopen(path, "ae")) {
    std::fprintf(pipe, "%s %d %d %.1000s\n", what, ::getpid(), number, detail);
    std::fclose(pipe);
  }
}

}  // namespace hetstage::rank
