cmake_minimum_required(VERSION 3.20)
project(heat LANGUAGES CXX Fortran)
set(CMAKE_CXX_EXTENSIONS OFF) # Kokkos insists.

find_package(hetstage CONFIG REQUIRED COMPONENTS fortran kokkos)

add_executable(solver solver.cpp)
target_link_libraries(solver PRIVATE hetstage::kokkos)

add_executable(analysis analysis.f90)
target_link_libraries(analysis PRIVATE hetstage::fortran)
