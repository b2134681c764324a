cmake_minimum_required(VERSION 3.20)
project(languages LANGUAGES C CXX Fortran)
set(CMAKE_CXX_EXTENSIONS OFF) # Kokkos insists.

find_package(hetstage CONFIG REQUIRED COMPONENTS fortran kokkos)

add_library(C MODULE calls.c)
target_link_libraries(C PRIVATE hetstage::hetstage)
add_library(Fortran MODULE calls.f90)
target_link_libraries(Fortran PRIVATE hetstage::fortran)
add_library(Kokkos MODULE calls.cpp)
target_link_libraries(Kokkos PRIVATE hetstage::kokkos)
