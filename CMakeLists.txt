cmake_minimum_required(VERSION 3.20)
project(hetstage LANGUAGES NONE)

option(HETSTAGE_WERROR "Treat compiler warnings as errors" OFF)
option(HETSTAGE_IN_PLACE "Put the extension modules into src/hetstage, for development" OFF)
option(HETSTAGE_TESTS "Build the C++ tests, if GoogleTest is found" OFF)
option(HETSTAGE_PORTABLE "Depend on neither this machine's C++ runtime nor its Kokkos" OFF)
option(HETSTAGE_METADATA_ONLY "Compile nothing: `make` keeps a lasting build of its own" OFF)
set(HETSTAGE_PREBUILT "" CACHE PATH "Compile nothing, and install what this build folder has")
if(HETSTAGE_METADATA_ONLY)
  return()
elseif(HETSTAGE_PREBUILT)
  install(SCRIPT ${HETSTAGE_PREBUILT}/cmake_install.cmake)
  return()
endif()

enable_language(CXX)
include(csrc/compiler.cmake)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
                    $<$<BOOL:${HETSTAGE_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
if(HETSTAGE_PORTABLE)
  # Each library gets a C++ runtime of its own, which it shows to nobody.
  add_link_options(-static-libstdc++ -pthread LINKER:--exclude-libs,libstdc++.a,--strip-debug)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
# Not `-m pybind11 --cmakedir`, which quotes a path that has spaces.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import pybind11; print(pybind11.get_cmake_dir())"
                OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(pybind11 CONFIG REQUIRED HINTS ${pybind11_hint})

# One static library for each folder of csrc/, from every source file in it. A folder's files share
# their headers and heavy templates, so as one unit they compile several times quicker.
function(hetstage_layer name)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/${name}/*.cpp)
  add_library(hetstage_${name} STATIC ${sources})
  target_include_directories(hetstage_${name} PUBLIC ${PROJECT_SOURCE_DIR}/csrc)
  target_link_libraries(hetstage_${name} PUBLIC ${ARGN})
  set_target_properties(hetstage_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# A Python extension module of the hetstage package.
function(hetstage_module name)
  pybind11_add_module(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  install(TARGETS ${name} LIBRARY DESTINATION hetstage)
  if(HETSTAGE_PORTABLE)
    target_link_options(${name} PRIVATE
                        LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/python/exports.map)
  endif()
  if(HETSTAGE_IN_PLACE)
    set_target_properties(${name} PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/src/hetstage)
  endif()
endfunction()

hetstage_layer(geometry)
add_subdirectory(csrc/kernels)
hetstage_layer(wire hetstage_geometry)
hetstage_layer(pool hetstage_wire)
hetstage_layer(device hetstage_pool hetstage_kernels ${CMAKE_DL_LIBS})
hetstage_layer(client hetstage_device)
hetstage_layer(server hetstage_pool hetstage_kernels Threads::Threads)
file(GLOB server_parts CONFIGURE_DEPENDS csrc/server/*/*.cpp)
target_sources(hetstage_server PRIVATE ${server_parts})
# Three units of like size, for as many cores.
set_target_properties(hetstage_server PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources hetstage_server SOURCES)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP rest)
foreach(part flow store)
  file(GLOB sources csrc/server/${part}/*.cpp)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${part})
endforeach()
target_compile_options(hetstage_server PRIVATE $<$<CONFIG:Release>:-O2>)

file(GLOB bindings CONFIGURE_DEPENDS csrc/python/*.cpp)
hetstage_module(_engine ${bindings})
# It uses the server's names, and the others the client's.
set_source_files_properties(csrc/python/server.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(_engine PRIVATE hetstage_client hetstage_server)
target_compile_options(_engine PRIVATE $<$<CONFIG:Release>:-O2>)

add_subdirectory(csrc/capi)
add_subdirectory(csrc/storage/paging)
add_subdirectory(csrc/storage/pmpi)
add_subdirectory(csrc/storage/windows)
add_subdirectory(csrc/storage/coarrays)
add_subdirectory(csrc/guard)
add_subdirectory(csrc/rank)
add_subdirectory(csrc/hdf5)
add_subdirectory(csrc/mapreduce)
if(NOT HETSTAGE_PORTABLE)
  add_subdirectory(csrc/kokkos)
endif()

install(DIRECTORY workflows DESTINATION hetstage
        PATTERN runs EXCLUDE PATTERN __pycache__ EXCLUDE)

if(HETSTAGE_TESTS)
  add_subdirectory(tests/engine)
  add_subdirectory(tests/simulation)
  add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
  add_subdirectory(tests/threads EXCLUDE_FROM_ALL)
  add_executable(hetstage_simulation benchmarks/simulation/main.cpp)
  target_link_libraries(hetstage_simulation PRIVATE hetstage_server)
  target_compile_options(hetstage_simulation PRIVATE -O2)
endif()
