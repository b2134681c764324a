# The HDF5 connector. It links no libhdf5, and has a folder of its own because HDF5 loads every
# library that it finds on its plugin path.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/preload/[^/]*$")
add_library(hetstage_hdf5 MODULE ${sources})
target_link_libraries(hetstage_hdf5 PRIVATE hetstage hetstage_client hetstage_mpi ${CMAKE_DL_LIBS})
target_compile_options(hetstage_hdf5 PRIVATE -O1)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(hetstage_hdf5 PRIVATE
                    LINKER:--version-script=${exports},--no-undefined,-z,nodelete)
get_target_property(lib hetstage LIBRARY_OUTPUT_DIRECTORY)
set_target_properties(hetstage_hdf5 PROPERTIES
                      LINK_DEPENDS ${exports} UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                      LIBRARY_OUTPUT_DIRECTORY ${lib}/hdf5
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/..")

# Preloaded beside it, and so without the C++ runtime.
add_library(hetstage_netcdf MODULE preload/netcdf_wait.cpp)
add_library(hetstage_plugin_path MODULE preload/plugin_path.cpp preload/old_release.cpp
            preload/moves.cpp preload/reads.cpp preload/copies.cpp)
foreach(preloaded hetstage_netcdf hetstage_plugin_path)
  target_compile_options(${preloaded} PRIVATE -fno-exceptions)
  target_link_libraries(${preloaded} PRIVATE ${CMAKE_DL_LIBS})
  target_link_options(${preloaded} PRIVATE LINKER:--as-needed)
  set_target_properties(${preloaded} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${lib})
  add_dependencies(hetstage_hdf5 ${preloaded})
endforeach()
