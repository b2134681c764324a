#pragma once

#include <dlfcn.h>

namespace hetstage::hdf5 {

/// The definition that a preloaded function hides. It is looked up once, as dlsym must not run in a
/// signal handler.
template <auto& function>
auto next(const char* name) {
  static void* found = nullptr;
  if (!found) found = ::dlsym(RTLD_NEXT, name);
  return reinterpret_cast<decltype(&function)>(found);
}

}  // namespace hetstage::hdf5
