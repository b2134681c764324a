/* hetstage's C API, for C99, C++ and any language that can call C. The manual is docs/c.md.
 *
 * Errors. A call that can fail returns a hetstage_status, and leaves its message for
 * hetstage_last_error. No call aborts, prints or throws. A handle that a failed call was to make is
 * NULL.
 *
 * Ownership. What a call is given by pointer it reads before it returns; only a request's elements
 * and `kernel_context` are used later. Each handle names the one call that releases it.
 *
 * Structs. Each starts with `version`, which you set to HETSTAGE_ABI, also in your copy of one that
 * the library has made. For the other members, 0 and NULL mean the default. Members are only ever
 * added at the end, with a new HETSTAGE_ABI, so a program works with every later library.
 *
 * Threads. Any threads may use a stage at once. Nobody may use a handle while it is released.
 *
 * Indices count from 0, and a[i][j] here is a[i, j] in Python, whatever the layouts.
 *
 * Timeouts are in seconds: 0 polls, and HETSTAGE_FOREVER waits while the data can still come.
 */
#ifndef HETSTAGE_H
#define HETSTAGE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HETSTAGE_ABI 1
#define HETSTAGE_MAX_DIMS 16
#define HETSTAGE_FOREVER 1e300
#define HETSTAGE_API __attribute__((visibility("default")))

/** The release of the library, such as "0.1.0". */
HETSTAGE_API const char* hetstage_version(void);
/** The highest HETSTAGE_ABI that the library knows. */
HETSTAGE_API uint32_t hetstage_abi(void);

/* ---- Errors ---- */

/** One of the values below. Later libraries may add more; every error is negative. */
typedef int32_t hetstage_status;
enum {
  HETSTAGE_OK = 0,
  HETSTAGE_END = 1,                 /**< No error: there is no such step, field or piece. */
  HETSTAGE_PENDING = 2,             /**< No error: the request is still under way. */
  HETSTAGE_ERR_ARGUMENT = -1,       /**< A bad argument. Nothing has changed. */
  HETSTAGE_ERR_BOUNDS = -2,         /**< The rank, box or shape does not fit. */
  HETSTAGE_ERR_TYPE = -3,           /**< The dtype is unknown, or not the step's. */
  HETSTAGE_ERR_TIMEOUT = -4,        /**< The time ran out. The call can be repeated. */
  HETSTAGE_ERR_MISSING = -5,        /**< Never written, a hole, or already released. */
  HETSTAGE_ERR_PEER_FAILED = -6,    /**< The task that would have provided it has failed. */
  HETSTAGE_ERR_FULL = -7,           /**< No room in staging, and no reader can make any. */
  HETSTAGE_ERR_UNAVAILABLE = -8,    /**< No service, or no longer. */
  HETSTAGE_ERR_WORKFLOW = -9,       /**< The call contradicts the workflow. */
  HETSTAGE_ERR_PLUGIN = -10,        /**< A plugin raised. */
  HETSTAGE_ERR_SERVER_FAILED = -11, /**< A server has died or cannot be reached. */
  HETSTAGE_ERR_CANCELLED = -12,     /**< The request was given up. */
  HETSTAGE_ERR_SYSTEM = -13         /**< This process is out of memory, threads or the like. */
};

/** The call, variable, step, box, cause and remedy of this thread's last error; "" if it has had
 *  none. Valid until the thread's next error. */
HETSTAGE_API const char* hetstage_last_error(void);
/** For libraries built on this one: makes `message` the last error, and returns `status`. */
HETSTAGE_API hetstage_status hetstage_set_error(hetstage_status status, const char* message);
/** Such as "HETSTAGE_ERR_TIMEOUT". */
HETSTAGE_API const char* hetstage_status_name(hetstage_status status);

/* ---- Element types ----
 *
 * A dtype is text: any of NumPy's fixed-size type strings, such as "f8", ">i4", "S12" or "M8[ns]",
 * "bfloat16" or a float8 (docs/c.md), or what hetstage_dtype_record makes. Elements are never cast.
 * Every dtype that the library hands out is canonical, and lasts as long as the process; canonical
 * dtypes are equal if strcmp says so.
 */

#define HETSTAGE_BOOL "b1"
#define HETSTAGE_INT8 "i1"
#define HETSTAGE_INT16 "i2"
#define HETSTAGE_INT32 "i4"
#define HETSTAGE_INT64 "i8"
#define HETSTAGE_UINT8 "u1"
#define HETSTAGE_UINT16 "u2"
#define HETSTAGE_UINT32 "u4"
#define HETSTAGE_UINT64 "u8"
#define HETSTAGE_FLOAT16 "f2"
#define HETSTAGE_FLOAT32 "f4"
#define HETSTAGE_FLOAT64 "f8"
#define HETSTAGE_COMPLEX64 "c8"
#define HETSTAGE_COMPLEX128 "c16"

/** One member of a record. */
typedef struct hetstage_field {
  uint32_t version;
  int32_t ndim; /**< Of a member that is an array, as in `double v[3]`; it is in C order. */
  const char* name;
  const char* dtype;
  int64_t offset_bytes;
  const int64_t* shape;
} hetstage_field;

/** The dtype of a struct: `size_bytes` is its sizeof. All `fields` have the same version. */
HETSTAGE_API hetstage_status hetstage_dtype_record(const hetstage_field* fields, int32_t count,
                                                   int64_t size_bytes, const char** dtype);
/** A dtype's canonical text ("<f8" for "f8") and its size. Either result may be NULL. */
HETSTAGE_API hetstage_status hetstage_dtype_resolve(const char* dtype, const char** canonical,
                                                    int64_t* size_bytes);
/** A record's member, which lasts as long as the process. HETSTAGE_END past the last. */
HETSTAGE_API hetstage_status hetstage_dtype_field(const char* dtype, int32_t index,
                                                  const hetstage_field** field);

/* ---- Arrays and boxes ---- */

/** A copy within a GPU's memory, between arrays that do not overlap and are not empty. */
typedef struct hetstage_copy {
  uint32_t version;
  int32_t ndim;
  void* to;
  const void* from;
  const int64_t* shape;
  const int64_t* to_strides_bytes;
  const int64_t* from_strides_bytes;
  int64_t element_bytes;
} hetstage_copy;

/** Elements in memory, the host's or a GPU's. It owns nothing. */
typedef struct hetstage_array {
  uint32_t version;
  int32_t ndim;
  const char* dtype;
  void* data;           /**< The element whose indices are all 0. A put only reads it. */
  const int64_t* shape; /**< `ndim` extents. */
  /** May be negative, and in a put 0. NULL: the array has no gaps, and is in `layout`. */
  const int64_t* strides_bytes;
  /** "C" (the default), "F", or the axes from slowest to fastest, such as "2,0,1". Beside strides,
   * it is the order in which a put stores the block; by default, as it lies. */
  const char* layout;
  /** If not NULL, the array holds just this member of the step's records. One that is an array,
   * `float v[3]`, has a dtype such as "(3,)f4". */
  const char* field;
  /** The array of another `field`, of the same shape: together, a struct of arrays. */
  const struct hetstage_array* next;
  /** For a GPU's memory, the stream whose work so far the copy follows. NULL: all streams. */
  void* stream;
  /** For a GPU's memory, what changes layouts in place of the library's kernel. The thread that
   *  copies calls it; it must not call hetstage. It returns NULL when it is done, or a cause. */
  const char* (*kernel)(const hetstage_copy* copy, void* kernel_context);
  void* kernel_context;
} hetstage_array;

/** Where a block goes. Its vectors have the block's `ndim` entries. NULL: it is the whole array. */
typedef struct hetstage_placement {
  uint32_t version;
  /** The block's first element. NULL: the origin. */
  const int64_t* start;
  /** Of the whole array. NULL: the block's own if there is no `start`; if there is, the array ends
   *  where its farthest block does, and the step is complete when all writers have moved on. */
  const int64_t* global_shape;
  /** A JSON object for the step, merged with those of its other blocks. */
  const char* attrs;
} hetstage_placement;

/** What a reader wants of a step. NULL: all of it. A box past the array's end is an error. */
typedef struct hetstage_selection {
  uint32_t version;
  int32_t ndim;         /**< The entries in each vector. In a get, 0 means the array's `ndim`. */
  const int64_t* start; /**< NULL: the origin. */
  /** NULL: to the array's end; but in a get with a `start` and no `plugin`, as many as fill the
   * array given. */
  const int64_t* count;
  const int64_t* every; /**< Take each n-th element. NULL: 1. */
  /** Elements to add on both sides. It stops at the ends of an axis that is not periodic: an array
   *  that has room for all of it keeps what it has beyond them. */
  const int64_t* halo;
  uint32_t periodic;  /**< Bit n: the halo wraps around on axis n. */
  const char* plugin; /**< Get what this plugin of the service makes of the box. */
} hetstage_selection;

/** The box of part `index` when `shape` is cut into `parts` near-cubic ones, as in Python. */
HETSTAGE_API hetstage_status hetstage_decompose(int32_t ndim, const int64_t* shape, int64_t parts,
                                                int64_t index, int64_t* start, int64_t* count);

/* ---- Connecting ---- */

/** A connection to a staging service. Released by hetstage_close or hetstage_fail. */
typedef struct hetstage_stage hetstage_stage;

enum {
  /** Use TCP even if this host has a server. */
  HETSTAGE_TCP = 1,
  /** In a task, connect as a notebook would, and not as the task's rank. */
  HETSTAGE_OUTSIDE = 2,
  /** A promise that no other thread calls hetstage while one waits in it. The service can then
   * prove deadlocks, as it can anyway for a process that has started no thread. */
  HETSTAGE_ONE_THREAD = 4,
  /** With HETSTAGE_OUTSIDE, for a library inside a task: the trace counts the calls as the rank's,
   * and the connection is refused further calls once the task's job has ended. */
  HETSTAGE_PROXY = 8
};

typedef struct hetstage_connect_options {
  uint32_t version;
  uint32_t flags;
  /** This process among the program's, if `ranks` is not 0. In a task they are only checked.
   * Outside one they make the ranks one program to the service, which takes `group` or `broadcast`.
   */
  int32_t rank;
  int32_t ranks;
  /** Text that these ranks share with no other program, such as a job's id. */
  const char* group;
  /** Copies rank 0's bytes to all ranks, and returns 0. It makes connecting collective: rank 0
   * alone reads where the servers are, and makes up a `group`. */
  int (*broadcast)(void* bytes, size_t size_bytes, void* context);
  void* context;
} hetstage_connect_options;

/** `address` is a service's, or a run's folder; NULL in a task. `options` may be NULL. `timeout` is
 *  for a service to appear in the folder. */
HETSTAGE_API hetstage_status hetstage_connect(const char* address,
                                              const hetstage_connect_options* options,
                                              double timeout, hetstage_stage** stage);
/** Finishes non-blocking puts, reclaims borrowed ones, ends non-blocking gets, and releases the
 *  stage whatever it returns. Leases stay valid; requests must still be waited for. NULL is fine.
 *  If a put has failed and that has not been reported, or a step is open, it leaves as failed and
 * returns the error.
 */
HETSTAGE_API hetstage_status hetstage_close(hetstage_stage* stage);
/** Closes at once, as a failure: readers get HETSTAGE_ERR_PEER_FAILED with the `reason`, in place
 * of an orderly end of the steps. */
HETSTAGE_API hetstage_status hetstage_fail(hetstage_stage* stage, const char* reason);

/* ---- Puts and gets ---- */

/** Copies a block into staging. After HETSTAGE_OK it is there whatever happens to this process. */
HETSTAGE_API hetstage_status hetstage_put(hetstage_stage* stage, const char* name, int64_t step,
                                          const hetstage_array* block,
                                          const hetstage_placement* where, double timeout);
/** Waits for a box of a step and copies it into `out`, whose dtype and shape must be the box's. If
 *  they are not, nothing is written. */
HETSTAGE_API hetstage_status hetstage_get(hetstage_stage* stage, const char* name, int64_t step,
                                          const hetstage_array* out, const hetstage_selection* what,
                                          double timeout);

/** A put or get that is using your elements. Released by the first of hetstage_wait, hetstage_test
 *  and hetstage_cancel to report its outcome, which also sets it to NULL. */
typedef struct hetstage_request hetstage_request;

/** Starts a put. Leave the elements as they are while the request lasts. */
HETSTAGE_API hetstage_status hetstage_put_async(hetstage_stage* stage, const char* name,
                                                int64_t step, const hetstage_array* block,
                                                const hetstage_placement* where, double timeout,
                                                hetstage_request** request);
/** Starts a get. Leave the elements alone while the request lasts. */
HETSTAGE_API hetstage_status hetstage_get_async(hetstage_stage* stage, const char* name,
                                                int64_t step, const hetstage_array* out,
                                                const hetstage_selection* what, double timeout,
                                                hetstage_request** request);
/** A put that copies nothing until a reader asks; until then the data dies with this process.
 *  Waiting for the request has the block copied if it is still wanted. */
HETSTAGE_API hetstage_status hetstage_put_borrowed(hetstage_stage* stage, const char* name,
                                                   int64_t step, const hetstage_array* block,
                                                   const hetstage_placement* where, double timeout,
                                                   hetstage_request** request);
/** Waits until the elements are yours again, and returns the outcome. A NULL `*request` is done. */
HETSTAGE_API hetstage_status hetstage_wait(hetstage_request** request);
/** Like hetstage_wait, but returns HETSTAGE_PENDING in place of waiting. */
HETSTAGE_API hetstage_status hetstage_test(hetstage_request** request);
/** Like hetstage_wait, but gives up a request that is waiting for data or for room. A put may have
 * arrived all the same if the service is stalled or down. */
HETSTAGE_API hetstage_status hetstage_cancel(hetstage_request** request);

/* ---- Working in staging memory ---- */

/** A hold on memory of the service's, which stays as it is whatever is deleted, closed or
 *  stopped, and counts against `memory`. Released by hetstage_lease_free. All that the calls on a
 *  lease hand out lasts as long as it does. */
typedef struct hetstage_lease hetstage_lease;

/** A block to fill in place, which starts with anything. `like` gives its dtype, shape, and its
 *  order by `layout` or `strides_bytes`; the block has no gaps. `like->data` is not used. */
HETSTAGE_API hetstage_status hetstage_reserve(hetstage_stage* stage, const char* name, int64_t step,
                                              const hetstage_array* like,
                                              const hetstage_placement* where, double timeout,
                                              hetstage_lease** lease);
/** Makes a reserved block part of its step. It may then be read; what is written to it stays in
 * this process. */
HETSTAGE_API hetstage_status hetstage_commit(hetstage_lease* lease);
/** Commits, and frees the lease whatever it returns. On a GPU this spares a copy of the block. */
HETSTAGE_API hetstage_status hetstage_commit_and_free(hetstage_lease* lease);

/** A box as one read-only array: where it lies if one block or replica has it in the layout asked
 *  for, and then it may have gaps; otherwise a copy. Of `like`, which may be NULL, only `layout`,
 *  `field` and `dtype` count; the last is checked unless it is NULL. */
HETSTAGE_API hetstage_status hetstage_view(hetstage_stage* stage, const char* name, int64_t step,
                                           const hetstage_array* like,
                                           const hetstage_selection* what, double timeout,
                                           hetstage_lease** lease);
/** Like hetstage_view, but never copies: the box stays in pieces, each in any layout, and the
 *  lease's array has no `data`. For those who learn the dtype and shape first, or copy themselves.
 */
HETSTAGE_API hetstage_status hetstage_read(hetstage_stage* stage, const char* name, int64_t step,
                                           const hetstage_array* like,
                                           const hetstage_selection* what, double timeout,
                                           hetstage_lease** lease);

/** Like hetstage_reserve and hetstage_view, in the memory of CUDA's device of this number. Under
 *  `gpu_memory` that is where the block stays. Committing and freeing such a lease wait for all
 * work on the device. */
HETSTAGE_API hetstage_status hetstage_reserve_device(hetstage_stage* stage, const char* name,
                                                     int64_t step, const hetstage_array* like,
                                                     const hetstage_placement* where,
                                                     int32_t device, double timeout,
                                                     hetstage_lease** lease);
HETSTAGE_API hetstage_status hetstage_view_device(hetstage_stage* stage, const char* name,
                                                  int64_t step, const hetstage_array* like,
                                                  const hetstage_selection* what, int32_t device,
                                                  double timeout, hetstage_lease** lease);

/** The lease's dtype and shape, and unless it is of hetstage_read, its data and strides. */
HETSTAGE_API const hetstage_array* hetstage_lease_array(const hetstage_lease* lease);
/** One of the disjoint, read-only pieces that fill the box of a hetstage_read, and its first
 *  element's position in that box. HETSTAGE_END past the last. */
HETSTAGE_API hetstage_status hetstage_lease_piece(const hetstage_lease* lease, int64_t index,
                                                  const hetstage_array** piece,
                                                  const int64_t** position);
/** Copies the box of a hetstage_read into `out`, as hetstage_get would have. */
HETSTAGE_API hetstage_status hetstage_lease_copy(const hetstage_lease* lease,
                                                 const hetstage_array* out);
/** Also takes back a reserved block that has not been committed. NULL is fine. */
HETSTAGE_API void hetstage_lease_free(hetstage_lease* lease);

/* ---- Steps ---- */

/** Opens a step. Until its end, all puts and reservations of that step through this stage, from any
 *  thread, take effect together or not at all. With `names`, only those of these variables do; NULL
 *  means all, and `count` is then not used. A stage has one open step at a time. */
HETSTAGE_API hetstage_status hetstage_begin_step(hetstage_stage* stage, int64_t step,
                                                 const char* const* names, int32_t count);
/** Waits for the open step's non-blocking puts, shows readers all its puts, and closes it for this
 *  rank in its variables. The step is over whatever this returns. */
HETSTAGE_API hetstage_status hetstage_end_step(hetstage_stage* stage);
/** Takes back the open step's puts, and closes nothing. It can be begun again. */
HETSTAGE_API hetstage_status hetstage_abort_step(hetstage_stage* stage);

enum {
  HETSTAGE_LATEST = 1 /**< For hetstage_next_step: the newest step, skipping those between. */
};

/** Moves `*step`, which starts at -1, to the next step that is complete in all `names`, and
 * releases the one before. HETSTAGE_END when the writers have ended. Only HETSTAGE_OK changes
 * `*step`. */
HETSTAGE_API hetstage_status hetstage_next_step(hetstage_stage* stage, const char* const* names,
                                                int32_t count, uint32_t flags, double timeout,
                                                int64_t* step);
/** The newest complete step, or -1. It waits for no writer. The step is held until the next call.
 */
HETSTAGE_API hetstage_status hetstage_latest(hetstage_stage* stage, const char* name,
                                             int64_t* step);
/** Likewise, the newest step that is complete in all `names`. */
HETSTAGE_API hetstage_status hetstage_latest_of(hetstage_stage* stage, const char* const* names,
                                                int32_t count, int64_t* step);
/** Gives up this step and all earlier ones, for this rank. */
HETSTAGE_API hetstage_status hetstage_release(hetstage_stage* stage, const char* name,
                                              int64_t step);
/** Says that this rank puts no more of the variable, once its non-blocking puts of it are in. */
HETSTAGE_API hetstage_status hetstage_finish(hetstage_stage* stage, const char* name);
/** Frees one step. */
HETSTAGE_API hetstage_status hetstage_delete(hetstage_stage* stage, const char* name, int64_t step);
/** Frees all steps. */
HETSTAGE_API hetstage_status hetstage_delete_all(hetstage_stage* stage, const char* name);

/* ---- Local blocks ---- */

/** Adds a block that has no place in a global array to the open step. A rank may put any number, of
 *  one dtype and `ndim`. `attrs` is a JSON object for this block alone, or NULL. The elements are
 *  yours again when it returns. A plain get joins a step's local blocks along axis 0. */
HETSTAGE_API hetstage_status hetstage_put_block(hetstage_stage* stage, const char* name,
                                                int64_t step, const hetstage_array* block,
                                                const char* attrs, double timeout);

/** One local block, or one ordinary put. Made by the library. */
typedef struct hetstage_block_info {
  uint32_t version;
  int32_t ndim;
  const char* dtype;
  const int64_t* shape;
  /** Its first element in the step's array. NULL if local blocks cannot be joined. */
  const int64_t* start;
  const char* attrs; /**< A JSON object: a local block's own, or else the step's. */
  const char* task;
  int32_t rank;
  int64_t index; /**< Among the blocks that this rank has put of the step. */
  const char* host;
} hetstage_block_info;

/** The blocks of a step, by task, rank and index. Released by hetstage_blocks_free. */
typedef struct hetstage_block_list {
  uint32_t version;
  int64_t count;
  const hetstage_block_info* const* blocks;
} hetstage_block_list;

/** Waits as hetstage_info does, and then until the step is complete. */
HETSTAGE_API hetstage_status hetstage_blocks(hetstage_stage* stage, const char* name, int64_t step,
                                             double timeout, const hetstage_block_list** list);
/** Like hetstage_info_numbers, for an attribute of a block. */
HETSTAGE_API hetstage_status hetstage_block_numbers(const hetstage_block_info* block,
                                                    const char* key, int64_t count,
                                                    double* numbers);
HETSTAGE_API void hetstage_blocks_free(const hetstage_block_list* list);

/** Like hetstage_get and hetstage_view, for the block at this position in the step's list. `what`
 *  selects within that block, and has no `plugin`. */
HETSTAGE_API hetstage_status hetstage_get_block(hetstage_stage* stage, const char* name,
                                                int64_t step, int64_t position,
                                                const hetstage_array* out,
                                                const hetstage_selection* what, double timeout);
HETSTAGE_API hetstage_status hetstage_view_block(hetstage_stage* stage, const char* name,
                                                 int64_t step, int64_t position,
                                                 const hetstage_array* like,
                                                 const hetstage_selection* what, double timeout,
                                                 hetstage_lease** lease);

/* ---- Looking around ---- */

/** What has been put of one step. Made by the library, and released by hetstage_info_free. */
typedef struct hetstage_step_info {
  uint32_t version;
  int32_t ndim;
  const char* dtype;
  int64_t element_bytes;
  const int64_t* shape;
  const char* attrs; /**< A JSON object. */
  int32_t complete;
  int64_t blocks;              /**< Those that are not wholly overwritten, oldest first. */
  const int64_t* block_starts; /**< `ndim` entries for each block. */
  const int64_t* block_counts;
  const char* const* block_hosts; /**< Where each is kept. */
} hetstage_step_info;

/** A task waits for the step's first block; others do unless `timeout` is HETSTAGE_FOREVER. */
HETSTAGE_API hetstage_status hetstage_info(hetstage_stage* stage, const char* name, int64_t step,
                                           double timeout, const hetstage_step_info** info);
/** An attribute that is a number (`count` is 1) or a list of `count` numbers. */
HETSTAGE_API hetstage_status hetstage_info_numbers(const hetstage_step_info* info, const char* key,
                                                   int64_t count, double* numbers);
/** A string attribute in UTF-8, or any other as JSON. It lasts as long as `info`. */
HETSTAGE_API hetstage_status hetstage_info_text(const hetstage_step_info* info, const char* key,
                                                const char** text);
HETSTAGE_API void hetstage_info_free(const hetstage_step_info* info);

/** The names that have data now, sorted, and then a NULL. Released by hetstage_names_free. */
HETSTAGE_API hetstage_status hetstage_variables(hetstage_stage* stage, const char* const** names);
HETSTAGE_API void hetstage_names_free(const char* const* names);

/** One of the service's counters, such as "resident_bytes". */
HETSTAGE_API hetstage_status hetstage_stat(hetstage_stage* stage, const char* counter,
                                           int64_t* value);

#ifdef __cplusplus
}
#endif

#endif /* HETSTAGE_H */
