find_package(Kokkos QUIET)
if(NOT Kokkos_FOUND)
  message(STATUS "No Kokkos was found, so the Kokkos kernels are left out")
  return()
endif()
if(Kokkos_PACKAGE_LIST AND Kokkos_INCLUDE_DIRS) # Trilinos' build, whose target names the wrong folder.
  set_target_properties(Kokkos::kokkos PROPERTIES
                        INTERFACE_INCLUDE_DIRECTORIES "${Kokkos_INCLUDE_DIRS}")
endif()

# NO_EXTRAS: nvcc's objects do not survive link-time optimization.
hetstage_module(_kokkos NO_EXTRAS module.cpp)
target_link_libraries(_kokkos PRIVATE hetstage_kernels Kokkos::kokkos)
set_target_properties(_kokkos PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON UNITY_BUILD OFF)

# Here, where Kokkos' targets are known.
if(HETSTAGE_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/kokkos ${PROJECT_BINARY_DIR}/tests/kokkos)
  if("CUDA" IN_LIST Kokkos_DEVICES)
    add_executable(hetstage_kokkos_benchmark ${PROJECT_SOURCE_DIR}/benchmarks/gpu/kokkos.cpp)
    target_link_libraries(hetstage_kokkos_benchmark PRIVATE hetstage Kokkos::kokkos)
    target_include_directories(hetstage_kokkos_benchmark PRIVATE ${PROJECT_SOURCE_DIR}/csrc/include)
  endif()
endif()
