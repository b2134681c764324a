#pragma once

#include "mpi/library.hpp"

/// Begins the definition of MPI_name, which is PMPI_name too: that is what the Fortran bindings
/// call, and profilers.
#define INTERPOSE(name, ...)                                                         \
  HETSTAGE_EXPORT int PMPI_##name(__VA_ARGS__) __attribute__((alias("MPI_" #name))); \
  HETSTAGE_EXPORT int MPI_##name(__VA_ARGS__)
