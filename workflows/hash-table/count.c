/* Counts the k-mers of a sequence into the table in a file. Usage: count SEQUENCE TABLE KEYS */
#include <stdio.h>
#include <stdlib.h>

#include "table.h"

enum { K = 12 };

static void give_up(const char* message) {
  fprintf(stderr, "%s\n", message);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

/* All ranks keep their parts in one file, one after another. Each has whole pages, of up to
 * 64 KiB, so that no two hosts write to the same one. */
static Table open_table(const char* path, int64_t keys, int rank, int ranks) {
  Table table = {.ranks = ranks, .slots = (2 * keys / ranks / 4096 + 1) * 4096};
  const MPI_Aint bytes = 16 * table.slots;
  char offset[32];
  snprintf(offset, sizeof offset, "%lld", (long long)bytes * rank);
  MPI_Info info;
  MPI_Info_create(&info);
  MPI_Info_set(info, "alloc_type", "storage");
  MPI_Info_set(info, "storage_alloc_filename", path);
  MPI_Info_set(info, "storage_alloc_offset", offset);
  int64_t* mine;
  MPI_Win_allocate(bytes, 8, info, MPI_COMM_WORLD, &mine, &table.win);
  MPI_Info_free(&info);

  /* A new file holds zeros, which is an empty table. Memory would not. */
  char word[8];
  int is_on_storage;
  MPI_Win_get_info(table.win, &info);
  MPI_Info_get(info, "storage_alloc_restored", sizeof word - 1, word, &is_on_storage);
  MPI_Info_free(&info);
  if (!is_on_storage) give_up("The window is in memory. Use `hetstage exec --windows`.");
  return table;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank, ranks;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  FILE* sequence = argc == 4 ? fopen(argv[1], "r") : NULL;
  if (!sequence) give_up("Usage: count SEQUENCE TABLE KEYS");
  Table table = open_table(argv[2], atoll(argv[3]), rank, ranks);

  long long counted[2] = {0, 0}; /* All, and those that were new. */
  int64_t kmer = 0;
  MPI_Win_lock_all(0, table.win);
  for (long long n = 0, base; (base = getc(sequence)) != EOF; ++n) {
    /* Two bits of their codes tell A, C, T and G apart. */
    kmer = (kmer << 2 | (base >> 1 & 3)) & ((1 << 2 * K) - 1);
    if (n < K - 1 || n % ranks != rank) continue;
    const int64_t before = table_add(&table, kmer + 1, 1);
    if (before < 0) give_up("The table is full. Make a new one, for more keys.");
    counted[0] += 1;
    counted[1] += before == 0;
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_sync(table.win); /* Now this rank's part would survive a power cut. */
  MPI_Win_unlock_all(table.win);

  MPI_Allreduce(MPI_IN_PLACE, counted, 2, MPI_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) printf("counted %lld k-mers, of which %lld were new\n", counted[0], counted[1]);
  fclose(sequence);
  MPI_Win_free(&table.win);
  MPI_Finalize();
}
