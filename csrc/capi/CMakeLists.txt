# libhetstage, and the kit that programs are built with: include/, lib/ and lib/cmake/hetstage/.
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml release REGEX "^version = ")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)*" release ${release})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(hetstage SHARED ${sources})
target_link_libraries(hetstage PRIVATE hetstage_client)
target_compile_definitions(hetstage PRIVATE HETSTAGE_RELEASE="${release}")
target_compile_options(hetstage PRIVATE -O2)
# It is loaded into programs with C++ of their own, so it exports none. It is never unloaded, as its
# threads and fork handlers would be left without code.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(hetstage PRIVATE LINKER:--version-script=${exports},--no-undefined,-z,nodelete)
set_target_properties(hetstage PROPERTIES
                      LINK_DEPENDS ${exports} UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(HETSTAGE_IN_PLACE)
  set(kit ${PROJECT_SOURCE_DIR}/src/hetstage)
else()
  set(kit ${CMAKE_CURRENT_BINARY_DIR}/kit)
endif()
set_target_properties(hetstage PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${kit}/lib)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(${kit}/lib/cmake/hetstage/hetstage-config-version.cmake
                                 VERSION ${release} COMPATIBILITY AnyNewerVersion)
configure_file(hetstage-config.cmake ${kit}/lib/cmake/hetstage/ COPYONLY)

set(include ${PROJECT_SOURCE_DIR}/csrc/include)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${include} ${include}/*)
foreach(header IN LISTS headers)
  configure_file(${include}/${header} ${kit}/include/${header} COPYONLY)
endforeach()

set(fortran ${PROJECT_SOURCE_DIR}/csrc/fortran)
file(GLOB parts CONFIGURE_DEPENDS ${fortran}/*.f90.in)
add_custom_command(OUTPUT ${kit}/include/hetstage.f90
                   COMMAND Python::Interpreter ${fortran}/generate.py ${include}/hetstage.h
                           ${kit}/include/hetstage.f90
                   DEPENDS ${fortran}/generate.py ${include}/hetstage.h ${parts} VERBATIM)
add_custom_target(hetstage_fortran_source DEPENDS ${kit}/include/hetstage.f90)
add_dependencies(hetstage hetstage_fortran_source)

install(DIRECTORY ${kit}/include ${kit}/lib DESTINATION hetstage USE_SOURCE_PERMISSIONS)
