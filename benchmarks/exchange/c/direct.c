/* As direct.py. mpi4py has started MPI. */
#include <mpi.h>
#include <sched.h>
#include <stdlib.h>

#include "transport.h"

enum { MAX_DIMS = 3 };
static int rank, ranks;

static MPI_Datatype subarray(const Part* part, int64_t peer) {
  int shape[MAX_DIMS], counts[MAX_DIMS], starts[MAX_DIMS];
  for (int axis = 0; axis < part->ndim; ++axis) {
    shape[axis] = part->shape[axis];
    counts[axis] = part->overlap_shapes[peer * part->ndim + axis];
    starts[axis] = part->overlap_starts[peer * part->ndim + axis];
  }
  MPI_Datatype type;
  MPI_Type_create_subarray(part->ndim, shape, counts, starts, MPI_ORDER_C, MPI_DOUBLE, &type);
  MPI_Type_commit(&type);
  return type;
}

const char* begin_burst(Part* part) {
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks == 2) return NULL;
  MPI_Request* request = part->state = calloc(part->peers * part->variables, sizeof *request);
  if (!request) return "no memory";
  for (int peer = 0; peer < part->peers; ++peer) {
    MPI_Datatype type = subarray(part, peer);
    for (int i = 0; i < part->variables; ++i, ++request) {
      double* array = part->data + i * part->elements;
      if (part->sends) {
        MPI_Send_init(array, 1, type, part->first_peer + peer, i, MPI_COMM_WORLD, request);
      } else {
        MPI_Recv_init(array, 1, type, part->first_peer + peer, i, MPI_COMM_WORLD, request);
      }
    }
    MPI_Type_free(&type);
  }
  return NULL;
}

static const char* run_requests(Part* part) {
  const int count = part->peers * part->variables;
  MPI_Status* const ignored = MPI_STATUSES_IGNORE;
  MPI_Startall(count, part->state);
  for (int done = !part->crowded; !done;) {
    MPI_Testall(count, part->state, &done, ignored);
    if (!done) sched_yield();
  }
  MPI_Waitall(count, part->state, ignored);
  return NULL;
}

const char* send_step(Part* part, int64_t step) {
  if (part->state) return run_requests(part);
  const int count = part->length_count ? part->length : part->elements;
  for (int64_t i = 0; i < part->variables; ++i) {
    MPI_Send(part->data + i * part->elements, count, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD);
  }
  return NULL;
}

const char* receive_step(Part* part, int64_t step) {
  if (part->state) return run_requests(part);
  MPI_Status status;
  for (int64_t i = 0; i < part->variables; ++i) {
    double* array = part->data + i * part->elements;
    MPI_Recv(array, part->elements, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, &status);
  }
  if (part->length_count) {
    int count;
    MPI_Get_count(&status, MPI_DOUBLE, &count);
    part->length = count;
  }
  return NULL;
}

const char* end_burst(Part* part, int64_t last_step) {
  MPI_Request* requests = part->state;
  for (int i = 0; requests && i < part->peers * part->variables; ++i)
    MPI_Request_free(requests + i);
  free(requests);
  return NULL;
}

void finish(void) {}
