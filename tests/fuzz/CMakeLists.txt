add_library(fuzz_targets OBJECT conversation.cpp rig.cpp scratch.cpp stored.cpp wire.cpp)
target_link_libraries(fuzz_targets PUBLIC hetstage_server)
target_link_options(fuzz_targets PUBLIC LINKER:--wrap=open,--wrap=madvise,--wrap=posix_fallocate)

add_executable(fuzz_replay replay.cpp)
target_link_libraries(fuzz_replay PRIVATE fuzz_targets)

if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(fuzz libfuzzer.cpp)
  target_link_libraries(fuzz PRIVATE fuzz_targets -fsanitize=fuzzer)
  # The kernels parse nothing, and tracing their loops would take most of the time.
  target_compile_options(hetstage_kernels PRIVATE -fno-sanitize=fuzzer-no-link)
else()
  set_target_properties(fuzz_targets PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
