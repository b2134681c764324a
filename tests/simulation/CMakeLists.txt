file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(hetstage_histories ${sources})
target_link_libraries(hetstage_histories PRIVATE hetstage_server)
target_link_options(hetstage_histories PRIVATE LINKER:--wrap=madvise,--wrap=posix_fallocate)
set_target_properties(hetstage_histories PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(hetstage_histories PRIVATE $<$<CONFIG:Release>:-O1>)
# It has a function for every type of every message, and runs only to print a history.
set_source_files_properties(printing.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
