hetstage_layer(storage hetstage_mpi)
target_compile_options(hetstage_storage PRIVATE -O1)

add_subdirectory(paging)
add_subdirectory(windows)
add_subdirectory(coarrays)
