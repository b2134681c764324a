/* A distributed hash table of counts, in an MPI window. Any rank adds to any key, with atomics and
 * no help from the key's owner. It is the same code for memory and for storage. */
#pragma once

#include <mpi.h>
#include <stdint.h>

/* Each rank has `slots` pairs of a key and a count. The key 0 marks a free pair. The window's unit
 * is 8 bytes, and the calls need an epoch of MPI_Win_lock_all. */
typedef struct {
  MPI_Win win;
  int ranks;
  int64_t slots;
} Table;

static inline uint64_t scrambled(uint64_t key) {
  key *= 0x9e3779b97f4a7c15u;
  return key ^ key >> 32;
}

/* Returns the key's count before, or -1 if its owner's part is full. */
static inline int64_t table_add(const Table* table, int64_t key, int64_t amount) {
  const uint64_t hash = scrambled(key);
  const int owner = hash % table->ranks;
  const int64_t free_key = 0;
  for (int64_t tries = 0; tries < table->slots; ++tries) {
    const MPI_Aint pair = 2 * ((hash / table->ranks + tries) % table->slots);
    int64_t found, before;
    MPI_Compare_and_swap(&key, &free_key, &found, MPI_INT64_T, owner, pair, table->win);
    MPI_Win_flush(owner, table->win);
    if (found != free_key && found != key) continue;
    MPI_Fetch_and_op(&amount, &before, MPI_INT64_T, owner, pair + 1, MPI_SUM, table->win);
    MPI_Win_flush(owner, table->win);
    return before;
  }
  return -1;
}
