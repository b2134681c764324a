add_library(fuzz_targets OBJECT conversation.cpp rig.cpp scratch.cpp stored.cpp wire.cpp)
target_link_libraries(fuzz_targets PUBLIC hetstage_server)
target_link_options(fuzz_targets PUBLIC -Wl,--wrap=open)
set_target_properties(fuzz_targets PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(fuzz_targets PRIVATE -O0)

add_executable(fuzz_replay replay.cpp)
target_link_libraries(fuzz_replay PRIVATE fuzz_targets)
target_compile_options(fuzz_replay PRIVATE -O0)

if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(fuzz libfuzzer.cpp)
  target_link_libraries(fuzz PRIVATE fuzz_targets -fsanitize=fuzzer)
endif()
