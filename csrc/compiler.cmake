# Refuses a compiler that is too old, which would otherwise fail with pages of errors.
string(CONCAT remedy "Load a newer compiler (on RHEL 8: scl enable gcc-toolset-12 bash) or set CXX, "
       "and remove the build folder if there is one. Or install a binary wheel, which needs none.")

set(oldest_GNU 11)
set(oldest_Clang 16)
set(oldest ${oldest_${CMAKE_CXX_COMPILER_ID}})
if(oldest AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS oldest)
  message(FATAL_ERROR "hetstage needs GCC ${oldest_GNU} or Clang ${oldest_Clang}, or later, but "
          "${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. ${remedy}")
endif()

# Clang, and Intel's, Cray's and NVIDIA's compilers, borrow the library of the system's GCC.
include(CheckSourceCompiles)
check_source_compiles(CXX "
  #include <cstddef>
  #if defined(__GLIBCXX__) && _GLIBCXX_RELEASE < ${oldest_GNU}
  #error
  #endif
  int main() {}" HETSTAGE_LIBRARY_IS_RECENT)
if(NOT HETSTAGE_LIBRARY_IS_RECENT)
  unset(HETSTAGE_LIBRARY_IS_RECENT CACHE)
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} uses the C++ library of a GCC before ${oldest_GNU}. "
          "Name a newer one with CXXFLAGS=--gcc-toolchain=FOLDER. Or: ${remedy}")
endif()
