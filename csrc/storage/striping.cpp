#include "storage/striping.hpp"

#include <unistd.h>

#include "mpi/library.hpp"

namespace hetstage::mpi {

bool create_striped(const std::string& path,
                    const std::vector<std::pair<std::string, std::string>>& hints) {
  if (hints.empty() || !::access(path.c_str(), F_OK)) return false;
  Handle info = 0, file = 0;
  check(PMPI(Info_create, &info));
  for (const auto& [key, value] : hints)
    PMPI(Info_set, abi().load(&info), key.c_str(), value.c_str());
  const int mode = abi().mode_create | abi().mode_rdwr;
  const int code = PMPI(File_open, abi().comm_self, path.c_str(), mode, abi().load(&info), &file);
  if (!code) PMPI(File_close, &file);
  PMPI(Info_free, &info);
  return !code;
}

}  // namespace hetstage::mpi
