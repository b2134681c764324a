# libummap, beside libhetstage, through which it reaches staged variables.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(ummap SHARED ${sources})
target_include_directories(ummap PRIVATE ${PROJECT_SOURCE_DIR}/csrc ${PROJECT_SOURCE_DIR}/csrc/include)
target_link_libraries(ummap PRIVATE hetstage hetstage_base Threads::Threads)
target_compile_options(ummap PRIVATE -O2)
# It is never unloaded, as its threads and its signal handler would be left without code.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(ummap PRIVATE LINKER:--version-script=${exports},--no-undefined,-z,nodelete,-z,now)
get_target_property(folder hetstage LIBRARY_OUTPUT_DIRECTORY)
set_target_properties(ummap PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${folder} INSTALL_RPATH $ORIGIN
                      BUILD_WITH_INSTALL_RPATH ON LINK_DEPENDS ${exports}
                      UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
