// Preloaded wherever the connector is on. HDF5 looks for it only on HDF5_PLUGIN_PATH, which
// programs set for their filters, and crashes if it is not there. Only getenv of that name is
// affected. Every release also reads HDF5_DEBUG as it starts, which gives away those that are too
// old.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "old_release.hpp"

namespace {

/// What HDF5 searches for filters when no path is set.
constexpr char default_path[] = "/usr/local/hdf5/lib/plugin";

/// Not by way of dlsym, which allocates: allocators read their settings with getenv.
char* value_of(const char* name) {
  const std::size_t length = std::strlen(name);
  for (char** entry = environ; entry && *entry; ++entry) {
    if (!std::strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
  }
  return nullptr;
}

bool is_connector_on() {
  const char* connector = value_of("HDF5_VOL_CONNECTOR");
  return connector && !std::strcmp(connector, "hetstage");
}

const char* library_at(const void* address) {
  Dl_info library;
  return ::dladdr(address, &library) ? library.dli_fname : "";
}

/// `below` the folder of the library at this address, and then `rest`. Never freed.
char* path_from(const void* address, const char* below, const char* rest) {
  const char *library = library_at(address), *slash = std::strrchr(library, '/');
  const int length = slash ? static_cast<int>(slash - library) : 0;
  char* path = nullptr;
  if (::asprintf(&path, "%.*s/%s%s%s", length, library, below, *rest ? ":" : "", rest) < 0)
    std::abort();
  return path;
}

char* plugin_path(const void* caller) {
  const char* rest = value_of("HDF5_PLUGIN_PATH");
  if (!rest) rest = default_path;
  char* own = path_from(default_path, "hdf5", "");
  const std::size_t length = std::strlen(own);
  if (!std::strncmp(rest, own, length) && rest[length] == ':') rest += length + 1;
  std::free(own);
  // The wheel would have named its own filters, had the variable not been set for the connector.
  if (!std::strcmp(rest, default_path) && ::strcasestr(library_at(caller), "/netcdf4.libs/")) {
    rest = path_from(caller, "../netCDF4/plugins", "");
  }
  return path_from(default_path, "hdf5", rest);
}

}  // namespace

extern "C" {

__attribute__((visibility("default"))) char* getenv(const char* name) noexcept {
  const void* caller = __builtin_return_address(0);
  if (!std::strcmp(name, "HDF5_PLUGIN_PATH") && is_connector_on()) return plugin_path(caller);
  if (!std::strcmp(name, "HDF5_DEBUG") && is_connector_on()) {
    hetstage::hdf5::refuse_old_release(library_at(caller));
  }
  return value_of(name);
}

/// AddressSanitizer refuses to start behind any preloaded library, unless it is told to.
__attribute__((visibility("default"))) const char* __asan_default_options() {
  return "verify_asan_link_order=0";
}
}
