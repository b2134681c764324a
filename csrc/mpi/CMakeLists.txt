hetstage_layer(mpi hetstage_base ${CMAKE_DL_LIBS} Threads::Threads)
target_compile_options(hetstage_mpi PRIVATE -O1)
set_source_files_properties(loaded.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS -fno-exceptions)

# A shared C++ runtime would be preloaded too, in place of the one that the program came with.
include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ HETSTAGE_STATIC_RUNTIME)

# lib/libNAME.so, to be preloaded into MPI programs, from every source file in the current folder.
# Further arguments are libraries to link.
function(hetstage_preloaded name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(${name} SHARED ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN} hetstage_mpi)
  target_compile_options(${name} PRIVATE -O2)
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports},--no-undefined,-z,nodelete
                      LINKER:--gc-sections,--as-needed,-Bsymbolic
                      $<$<BOOL:${HETSTAGE_STATIC_RUNTIME}>:-static-libstdc++ -static-libgcc>)
  get_target_property(folder hetstage LIBRARY_OUTPUT_DIRECTORY)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder}
                        LINK_DEPENDS ${exports} UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()
