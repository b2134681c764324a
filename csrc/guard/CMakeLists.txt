# lib/hetstage-guard. It starts before every rank, so it loads nothing but the C library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(hetstage-guard ${sources})
target_include_directories(hetstage-guard PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_compile_options(hetstage-guard PRIVATE -O1)
target_link_options(hetstage-guard PRIVATE LINKER:--gc-sections,--as-needed
                    $<$<BOOL:${HETSTAGE_STATIC_RUNTIME}>:-static-libstdc++ -static-libgcc>)
get_target_property(folder hetstage LIBRARY_OUTPUT_DIRECTORY)
set_target_properties(hetstage-guard PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder}
                      UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
