hetstage_layer(kernels hetstage_geometry Threads::Threads)
file(GLOB parts CONFIGURE_DEPENDS */*.cpp)
target_sources(hetstage_kernels PRIVATE ${parts})
# They are light, and no file's loops should depend on what another makes the compiler inline.
set_target_properties(hetstage_kernels PROPERTIES UNITY_BUILD OFF)

# Only these two files get wider instructions, and isa.cpp asks the CPU before it calls them.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(simd/isa_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2")
  set_source_files_properties(simd/isa_avx512.cpp PROPERTIES
                              COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512vbmi")
endif()
