/* Connecting as the ranks of a communicator. It is compiled with your program and your MPI, since
 * libhetstage links none. */
#ifndef HETSTAGE_MPI_H
#define HETSTAGE_MPI_H

#include <mpi.h>
#include <string.h>

#include "hetstage.h"

#ifdef __cplusplus
extern "C" {
#endif

static inline int hetstage_impl_broadcast(void* bytes, size_t size_bytes, void* comm) {
  return MPI_Bcast(bytes, (int)size_bytes, MPI_BYTE, 0, *(MPI_Comm*)comm);
}

/** Collective. In a task, `comm` must have all its ranks. `flags` are those of the options. */
static inline hetstage_status hetstage_connect_comm(const char* address, MPI_Comm comm,
                                                    uint32_t flags, double timeout,
                                                    hetstage_stage** stage) {
  hetstage_connect_options options;
  int rank = 0, ranks = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &ranks);
  memset(&options, 0, sizeof options);
  options.version = HETSTAGE_ABI;
  options.flags = flags;
  options.rank = rank;
  options.ranks = ranks;
  options.broadcast = hetstage_impl_broadcast;
  options.context = &comm;
  return hetstage_connect(address, &options, timeout, stage);
}

#ifdef __cplusplus
}
#endif

#endif /* HETSTAGE_MPI_H */
