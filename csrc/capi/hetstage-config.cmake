# find_package(hetstage CONFIG REQUIRED), with -Dhetstage_DIR=$(hetstage config --cmake-dir), gives:
#
#   hetstage::hetstage  hetstage.h and libhetstage.so
#   hetstage::fortran   `use hetstage`, compiled by your compiler; if Fortran is enabled by then
#   hetstage::kokkos    Kokkos_StagingSpace.hpp, with the Kokkos that find_package finds
#   hetstage::ummap     ummap.h and libummap.so

get_filename_component(hetstage_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

foreach(hetstage_library hetstage ummap)
  if(NOT TARGET hetstage::${hetstage_library})
    add_library(hetstage::${hetstage_library} SHARED IMPORTED)
    set_target_properties(hetstage::${hetstage_library} PROPERTIES
                          IMPORTED_LOCATION "${hetstage_PREFIX}/lib/lib${hetstage_library}.so"
                          IMPORTED_SONAME lib${hetstage_library}.so
                          INTERFACE_INCLUDE_DIRECTORIES "${hetstage_PREFIX}/include")
  endif()
endforeach()

# A .mod file suits only the compiler that made it, so the module comes as source.
if(CMAKE_Fortran_COMPILER_LOADED AND NOT TARGET hetstage::fortran)
  add_library(hetstage_fortran STATIC EXCLUDE_FROM_ALL "${hetstage_PREFIX}/include/hetstage.f90")
  add_library(hetstage::fortran ALIAS hetstage_fortran)
  set_target_properties(hetstage_fortran PROPERTIES
                        Fortran_MODULE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/hetstage_fortran"
                        Fortran_FORMAT FREE POSITION_INDEPENDENT_CODE ON)
  target_include_directories(hetstage_fortran PUBLIC "${CMAKE_CURRENT_BINARY_DIR}/hetstage_fortran")
  target_link_libraries(hetstage_fortran PUBLIC hetstage::hetstage)
endif()

if(NOT TARGET Kokkos::kokkos AND "kokkos" IN_LIST hetstage_FIND_COMPONENTS)
  find_package(Kokkos QUIET)
endif()
# The target of Trilinos' build, which is Debian's, names the wrong folder.
if(TARGET Kokkos::kokkos AND Kokkos_PACKAGE_LIST AND Kokkos_INCLUDE_DIRS)
  set_target_properties(Kokkos::kokkos PROPERTIES
                        INTERFACE_INCLUDE_DIRECTORIES "${Kokkos_INCLUDE_DIRS}")
endif()
if(TARGET Kokkos::kokkos AND NOT TARGET hetstage::kokkos)
  add_library(hetstage::kokkos INTERFACE IMPORTED)
  set_target_properties(hetstage::kokkos PROPERTIES
                        INTERFACE_LINK_LIBRARIES "hetstage::hetstage;Kokkos::kokkos"
                        INTERFACE_COMPILE_FEATURES cxx_std_17)
endif()

foreach(hetstage_component IN LISTS hetstage_FIND_COMPONENTS)
  if(TARGET hetstage::${hetstage_component})
    set(hetstage_${hetstage_component}_FOUND TRUE)
  elseif(hetstage_FIND_REQUIRED_${hetstage_component})
    set(hetstage_FOUND FALSE)
    string(CONCAT hetstage_NOT_FOUND_MESSAGE "There is no component '${hetstage_component}'. "
           "'fortran' needs Fortran among the project's languages, and 'kokkos' needs a Kokkos: "
           "set Kokkos_ROOT.")
  endif()
endforeach()
