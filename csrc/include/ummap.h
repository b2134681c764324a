/* User-level mapped I/O: memory that is paged to storage by this library, in segments of your
 * choice and within a limit. For C99 and C++; link with libummap. The manual is docs/storage.md.
 *
 * Errors: every call returns 0 or an errno value, and leaves a message for ummap_last_error.
 * Addresses: any address inside a map names it. A map starts as far into a page as its offset does.
 * Threads: any may touch a map and make these calls at once. A signal handler may only touch.
 * Structs: set `version` to UMMAP_ABI; for other members 0 and NULL mean the default. Members are
 * only ever added at the end, with a new UMMAP_ABI.
 */
#ifndef UMMAP_H
#define UMMAP_H

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UMMAP_ABI 1
#define UMMAP_API __attribute__((visibility("default")))

/** Which segment leaves memory first. */
enum {
  UMMAP_PTYPE_FIFO = 0, /**< The one that was loaded first. */
  UMMAP_PTYPE_LIFO = 1, /**< The one that was loaded last. */
  UMMAP_PTYPE_LRU = 2,  /**< One that has not been touched for long. */
  UMMAP_PTYPE_WIRO = 3  /**< "Writes in, reads out": the oldest that needs no writing. */
};

/** Maps `size` bytes of a file or block device from `offset`. `fd` may be closed afterwards.
 *
 *  `seg_size` is a multiple of the page size, or 0 for 1 MiB. `prot` is PROT_READ, with or without
 *  PROT_WRITE. Changes are synced every `flush_interval` milliseconds, if that is positive. Without
 *  `read_file`, segments start as zeros, and a file that is too short is extended. */
UMMAP_API int ummap(size_t size, size_t seg_size, int prot, int fd, off_t offset,
                    int flush_interval, int read_file, int ptype, void** addr);
/** Makes all earlier changes durable. With `evict`, also frees the segments that are not pinned. */
UMMAP_API int umsync(void* addr, int evict);
/** Sends changes to another file or offset from now on, as UMMAP_CARRY_CHANGES says. With `sync`,
 *  those made so far go to the old one first. The address changes only if the size does, and then
 *  no thread may be using the map; a `size` of 0 keeps it. */
UMMAP_API int umremap(void* old_addr, size_t size, int fd, off_t offset, int sync, void** new_addr);
/** Ends a map. If the sync fails, the map stays, with all its contents. */
UMMAP_API int umunmap(void* addr, int sync);

/** The cause and remedy of this thread's last error. Valid until its next one. */
UMMAP_API const char* ummap_last_error(void);

/* ---- More than those four can say ---- */

enum {
  /** Extend the file if it ends at or before `offset`. */
  UMMAP_CREATE = 1,
  /** Set no disk space aside. */
  UMMAP_SPARSE = 2,
  /** The box of the variable is mapped in Fortran order. */
  UMMAP_FORTRAN = 4,
  /** The map is shared from the start: the kernel's mapping of the file, which has every store at
   *  once. Otherwise it becomes that when the process forks, or another map has the same bytes. */
  UMMAP_SHARED = 8,
  /** It never does. A second writer of its bytes is refused, and a forked child can only read. */
  UMMAP_PRIVATE = 16,
  /** The process may be ended without notice, as every forked child is taken to be. Its map is
   *  shared from the start if it fits its limits, and is synced when SIGTERM ends the process. */
  UMMAP_WORKER = 32
};

/** What lies behind a map: a file, or if there is a `variable`, a box of one of its steps. */
typedef struct ummap_storage {
  uint32_t version;
  uint32_t flags;
  int32_t fd;
  int32_t ndim;
  int64_t offset;
  const char* address; /**< As for hetstage_connect. */
  const char* variable;
  int64_t step;
  /** As in hetstage.h. A variable's must divide the segment's size. A file's is optional: it
   *  makes the map write back whole changed elements, and not single changed bytes. */
  const char* dtype;
  const int64_t* shape; /**< Of the whole array. */
  const int64_t* start; /**< NULL: the origin. */
  const int64_t* count; /**< NULL: to the array's end. */
} ummap_storage;

/** How touches are noticed. By default as UMMAP_MECHANISM says, or else the first that works. */
enum { UMMAP_USERFAULTFD = 1, UMMAP_MPROTECT = 2 };

typedef struct ummap_options {
  uint32_t version;
  int32_t ptype;
  size_t seg_size;
  size_t limit; /**< Bytes of this map in memory; at least four segments. */
  int32_t read_only;
  int32_t skip_read;
  int32_t flush_interval;
  int32_t mechanism;
} ummap_options;

/** Like ummap. `options` may be NULL. */
UMMAP_API int ummap_open(size_t size, const ummap_storage* storage, const ummap_options* options,
                         void** addr);

/** What goes to the new storage. */
enum {
  /** The map keeps its contents, and the next sync writes all of them. */
  UMMAP_CARRY_ALL = 0,
  /** The map keeps its contents, and only segments that change are written. The others are still
   *  read from where they are, which must stay as it is. */
  UMMAP_CARRY_CHANGES = 1,
  /** The map shows what the new storage has. Changes that were not synced are dropped. */
  UMMAP_CARRY_NONE = 2
};

/** Like umremap. */
UMMAP_API int ummap_retarget(void* old_addr, size_t size, const ummap_storage* storage, int carry,
                             int sync, void** new_addr);
/** The first run of bytes, from `*start` on, that has been written to the present storage. Both
 *  count from the map's first byte. `*size` is 0 if there is none. */
UMMAP_API int ummap_next_written(void* addr, size_t* start, size_t* size);

/** Like umsync, for the segments that these bytes touch. */
UMMAP_API int ummap_sync_range(void* addr, size_t size, int evict);
/** Frees the segments that are not pinned, and drops their changes, and what a remap has left for
 *  the next sync to carry over. A new step stays incomplete. */
UMMAP_API int ummap_discard(void* addr);

/** Loads these bytes and keeps them in memory, so that system calls and MPI can read them, and with
 *  PROT_WRITE in `prot` write them. Pins are counted. */
UMMAP_API int ummap_pin(void* addr, size_t size, int prot);
/** Undoes a pin with the same arguments. */
UMMAP_API int ummap_unpin(void* addr, size_t size, int prot);

/** Does what exit does, for a process that is about to call _exit or exec: syncs all maps, but
 *  completes no new step. */
UMMAP_API int ummap_finish(void);

/** One of a map's figures, such as "resident_bytes". */
UMMAP_API int ummap_stat(void* addr, const char* name, int64_t* value);

#ifdef __cplusplus
}
#endif

#endif /* UMMAP_H */
