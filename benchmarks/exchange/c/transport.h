/* What loop.c needs of a transport. A call returns NULL, or the cause of its failure. */
#ifndef TRANSPORT_H
#define TRANSPORT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A `Part` of burst.py, for one burst. compiled.py has the same members in the same order. */
typedef struct {
  int64_t sends, crowded;
  const char *mode, *folder;
  const char* const* settings; /**< Keys and values by turns, and then NULL. */
  int64_t variables;
  const char* const* names;
  double* data;     /**< The variables, one after another. */
  int64_t elements; /**< Of each. */
  int64_t ndim;
  const int64_t *global_shape, *start, *shape;
  int64_t first_peer, peers;
  const int64_t *overlap_starts, *overlap_shapes; /**< `ndim` entries for each peer. */
  int64_t stamp_count;
  const int64_t* stamps;
  int64_t length_count; /**< 0 unless the length changes. */
  const int64_t* lengths;
  int64_t length; /**< Of this step, if it changes: the loop tells a sender, a receiver the loop. */
  int64_t local_blocks;
  const int64_t* cuts; /**< For a sender: where each local block starts, and the last ends. */
  void* state;         /**< The transport's own. */
} Part;

const char* begin_burst(Part* part);
const char* send_step(Part* part, int64_t step);
const char* receive_step(Part* part, int64_t step);
const char* end_burst(Part* part, int64_t last_step);
/** After the last burst, while MPI still runs. */
void finish(void);

#ifdef __cplusplus
}
#endif

#endif
