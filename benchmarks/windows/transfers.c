/* Two ranks, each working on the other's part of a window in memory and of one on storage, in
 * turns. Prints OPERATION|KIND|SECONDS for each round. Usage: transfers MIB ROUNDS */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For the window in memory these are MPI's own, so that it does not pay for the preloaded ones. */
static __typeof__(MPI_Put)* put;
static __typeof__(MPI_Get)* get;
static __typeof__(MPI_Compare_and_swap)* compare_and_swap;
static __typeof__(MPI_Fetch_and_op)* fetch_and_op;
#define MPI_Put put
#define MPI_Get get
#define MPI_Compare_and_swap compare_and_swap
#define MPI_Fetch_and_op fetch_and_op

#include "table.h"

enum { BLOCK = 1 << 17 }; /* Words in a MiB. */

static int rank, other;
static int64_t words, small_count, *block;

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s is wrong\n", what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Each of these does some operations, and returns how many. */

static int64_t put_blocks(MPI_Win win) {
  for (int64_t at = 0; at < words; at += BLOCK) {
    block[0] = at;
    MPI_Put(block, BLOCK, MPI_INT64_T, other, at, BLOCK, MPI_INT64_T, win);
    MPI_Win_flush(other, win);
  }
  return words / BLOCK;
}

static int64_t get_blocks(MPI_Win win) {
  for (int64_t at = 0; at < words; at += BLOCK) {
    MPI_Get(block, BLOCK, MPI_INT64_T, other, at, BLOCK, MPI_INT64_T, win);
    MPI_Win_flush(other, win);
    require(block[0] == at && block[BLOCK - 1] == BLOCK - 1, "a block");
  }
  return words / BLOCK;
}

static int64_t put_words(MPI_Win win) {
  for (int64_t n = 0; n < small_count; ++n) {
    const int64_t at = scrambled(n) % words;
    MPI_Put(&at, 1, MPI_INT64_T, other, at, 1, MPI_INT64_T, win);
    MPI_Win_flush(other, win);
  }
  return small_count;
}

static int64_t get_words(MPI_Win win) {
  for (int64_t n = 0, got; n < small_count; ++n) {
    const int64_t at = scrambled(n) % words;
    MPI_Get(&got, 1, MPI_INT64_T, other, at, 1, MPI_INT64_T, win);
    MPI_Win_flush(other, win);
    require(got == at, "a word");
  }
  return small_count;
}

static int64_t count_keys(MPI_Win win) {
  const Table table = {win, 2, words / 2};
  for (int64_t n = 0, keys = small_count / 4; n < 2 * keys; ++n) {
    require(table_add(&table, 1 + rank + 2 * (n % keys), 1) == n / keys, "a count");
  }
  return small_count / 2;
}

static void choose_calls(int kind) {
  Dl_info mpi;
  require(dladdr(dlsym(RTLD_NEXT, "MPI_Init"), &mpi), "MPI's library");
  void* library = kind ? RTLD_DEFAULT : dlopen(mpi.dli_fname, RTLD_LAZY);
  put = dlsym(library, "MPI_Put");
  get = dlsym(library, "MPI_Get");
  compare_and_swap = dlsym(library, "MPI_Compare_and_swap");
  fetch_and_op = dlsym(library, "MPI_Fetch_and_op");
  require(kind == (put == dlsym(RTLD_DEFAULT, "MPI_Put")), "the choice of calls");
}

static void measure(const char* name, int kind, int64_t (*work)(MPI_Win), MPI_Win win) {
  choose_calls(kind);
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  const int64_t count = work(win);
  double seconds = (MPI_Wtime() - start) / count;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  if (rank == 0) printf("%s|%s|%g\n", name, kind ? "storage" : "memory", seconds);
}

static MPI_Win allocate(int kind, int64_t** base) {
  MPI_Info info;
  MPI_Info_create(&info);
  if (kind) {
    MPI_Info_set(info, "alloc_type", "storage");
    MPI_Info_set(info, "storage_alloc_filename", rank ? "window.1" : "window.0");
    MPI_Info_set(info, "storage_alloc_unlink", "true");
  }
  MPI_Win win;
  MPI_Win_allocate(8 * words, 8, info, MPI_COMM_WORLD, base, &win);
  MPI_Info_free(&info);
  MPI_Win_lock_all(0, win);
  if (kind) {
    FILE* file = fopen(rank ? "window.1" : "window.0", "r");
    require(file && !fclose(file), "the window's file");
  }
  return win;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  other = 1 - rank;
  words = atoll(argv[1]) * BLOCK;
  small_count = words / 128;
  block = malloc(8 * BLOCK);
  for (int n = 0; n < BLOCK; ++n) block[n] = n;

  /* New windows in each round, so that neither kind keeps a lucky set of pages. */
  for (int round = 0; round < atoi(argv[2]); ++round) {
    MPI_Win wins[2];
    int64_t* bases[2];
#define IN_TURNS for (int turn = 0, kind = round % 2; turn < 2; ++turn, kind = 1 - kind)
    IN_TURNS wins[kind] = allocate(kind, &bases[kind]);
    IN_TURNS measure("First put of 1 MiB", kind, put_blocks, wins[kind]);
    IN_TURNS measure("Put of 1 MiB", kind, put_blocks, wins[kind]);
    IN_TURNS measure("Get of 1 MiB", kind, get_blocks, wins[kind]);
    IN_TURNS measure("Put of 8 bytes, at random", kind, put_words, wins[kind]);
    IN_TURNS measure("Get of 8 bytes, at random", kind, get_words, wins[kind]);
    IN_TURNS {
      memset(bases[kind], 0, 8 * words);
      measure("Hash table update", kind, count_keys, wins[kind]);
    }
    IN_TURNS {
      MPI_Win_unlock_all(wins[kind]);
      MPI_Win_free(&wins[kind]);
    }
  }
  MPI_Finalize();
}
