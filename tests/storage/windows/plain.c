/* A program without hints. Each run adds 1 to what three kinds of window hold, and prints that.
 * Usage: plain WORDS */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int rank, ranks;

static long add(MPI_Win win, MPI_Aint at) {
  const long one = 1;
  long before;
  MPI_Win_fence(0, win);
  MPI_Fetch_and_op(&one, &before, MPI_LONG, (rank + 1) % ranks, at, MPI_SUM, win);
  MPI_Win_fence(0, win);
  return before + 1;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const MPI_Aint bytes = atol(argv[1]) * sizeof(long);
  MPI_Win own, shared, created, over_stack;
  long *base, *memory, *scratch, on_stack;
  MPI_Win_allocate(bytes, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &own);
  MPI_Win_allocate_shared(bytes, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &shared);
  MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory);
  MPI_Alloc_mem(bytes, MPI_INFO_NULL, &scratch);
  MPI_Win_create(memory, bytes, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &created);
  MPI_Win_create(&on_stack, sizeof(long), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &over_stack);

  const long first = add(own, 1), second = add(shared, 1), third = add(created, 1);
  if (rank == 0) printf("%ld %ld %ld\n", first, second, third);
  MPI_Win_free(&over_stack);
  MPI_Win_free(&created);
  MPI_Win_free(&shared);
  MPI_Win_free(&own);
  MPI_Free_mem(memory);
  MPI_Finalize(); /* With `scratch` not freed. */
}
