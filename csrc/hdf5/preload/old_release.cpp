#include "old_release.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

namespace hetstage::hdf5 {

void refuse_old_release(const char* library) {
  void* handle = *library ? ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (!handle) return;
  const bool is_old = ::dlsym(handle, "H5Fopen") && !::dlsym(handle, "H5VLregister_connector");
  ::dlclose(handle);
  if (!is_old) return;
  std::fprintf(stderr,
               "hetstage: %s uses %s, which is too old for its files to be staged. Build it with "
               "HDF5 1.14 or later. If it needs no staged file, start it with "
               "`env -u HDF5_VOL_CONNECTOR`.\n",
               program_invocation_short_name, library);
  std::fflush(nullptr);
  ::_exit(1);
}

}  // namespace hetstage::hdf5
