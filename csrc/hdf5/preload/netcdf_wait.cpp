// Preloaded into a workflow's readers. netCDF reads a file's first bytes itself, before it asks
// HDF5, and so would not wait for a file that is yet to be written, nor for one in its classic
// formats, which is no HDF5 file. Only its own calls of fopen to read are affected.

#include <dlfcn.h>

#include <cstring>

#include "connector_call.hpp"

namespace {

bool is_netcdf(const void* caller) {
  Dl_info info;
  if (!::dladdr(caller, &info) || !info.dli_fname) return false;
  const char* last = std::strrchr(info.dli_fname, '/');
  return std::strstr(last ? last : info.dli_fname, "libnetcdf");
}

void* open_with(const char* function, const char* path, const char* mode, const void* caller) {
  const auto next =
      reinterpret_cast<void* (*)(const char*, const char*)>(::dlsym(RTLD_NEXT, function));
  if (*mode == 'r' && !std::strchr(mode, '+') && is_netcdf(caller)) {
    hetstage::hdf5::call_connector("HETSTAGE_HDF5_LIBRARY", "hetstage_await_file", path);
  }
  return next(path, mode);
}

}  // namespace

extern "C" {

__attribute__((visibility("default"))) void* fopen(const char* path, const char* mode) {
  return open_with("fopen", path, mode, __builtin_return_address(0));
}

__attribute__((visibility("default"))) void* fopen64(const char* path, const char* mode) {
  return open_with("fopen64", path, mode, __builtin_return_address(0));
}
}
