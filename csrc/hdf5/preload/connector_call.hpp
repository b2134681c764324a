#pragma once

#include <dlfcn.h>

#include <cerrno>
#include <cstdlib>

namespace hetstage::hdf5 {

/// Calls a function of the connector, if the environment `variable` has that library's path.
template <class... Argument>
void call_connector(const char* variable, const char* function, Argument... arguments) {
  const int error = errno;
  const char* library = std::getenv(variable);
  void* connector = library ? ::dlopen(library, RTLD_LAZY) : nullptr;
  void* found = connector ? ::dlsym(connector, function) : nullptr;
  if (found) reinterpret_cast<void (*)(Argument...)>(found)(arguments...);
  errno = error;
}

}  // namespace hetstage::hdf5
