/* As staged.py. One connection and one iteration last for the whole run. */
#include <hetstage.h>
#include <string.h>

#include "transport.h"

static hetstage_stage* stage;
static int64_t offered = -1;
static int in_steps;
static int64_t steps_received;

static const char* cause(hetstage_status status) {
  return status == HETSTAGE_OK ? NULL : status < 0 ? hetstage_last_error() : "an early end";
}

static hetstage_array array_of(const Part* part, int64_t variable) {
  return (hetstage_array){HETSTAGE_ABI, part->ndim, "f8", part->data + variable * part->elements,
                          part->length_count ? &part->length : part->shape};
}

static int is_whole(const Part* part) {
  return !memcmp(part->shape, part->global_shape, part->ndim * sizeof *part->shape);
}

const char* begin_burst(Part* part) {
  in_steps = !strcmp(part->mode, "step");
  steps_received = 0;
  return stage ? NULL : cause(hetstage_connect(NULL, NULL, 10, &stage));
}

static hetstage_status put_local_blocks(const Part* part, int64_t step) {
  hetstage_status status = hetstage_begin_step(stage, step, NULL, 0);
  for (int64_t i = 0; i < part->local_blocks && !status; ++i) {
    const int64_t count = part->cuts[i + 1] - part->cuts[i];
    const hetstage_array block = {HETSTAGE_ABI, 1, "f8", part->data + part->cuts[i], &count};
    status = hetstage_put_block(stage, part->names[0], step, &block, NULL, HETSTAGE_FOREVER);
  }
  return status ? status : hetstage_end_step(stage);
}

static hetstage_status get_local_blocks(const Part* part) {
  const hetstage_block_list* list;
  hetstage_status status = hetstage_blocks(stage, part->names[0], offered, HETSTAGE_FOREVER, &list);
  double* data = part->data;
  for (int64_t i = 0; !status && i < list->count; ++i) {
    const hetstage_array out = {HETSTAGE_ABI, 1, "f8", data, list->blocks[i]->shape};
    status = hetstage_get_block(stage, part->names[0], offered, i, &out, NULL, HETSTAGE_FOREVER);
    data += out.shape[0];
  }
  hetstage_blocks_free(list);
  return status;
}

const char* send_step(Part* part, int64_t step) {
  if (part->local_blocks) return cause(put_local_blocks(part, step));
  const hetstage_placement slab = {HETSTAGE_ABI, part->start, part->global_shape};
  const hetstage_placement* where = is_whole(part) ? NULL : &slab;
  hetstage_status status = in_steps ? hetstage_begin_step(stage, step, NULL, 0) : HETSTAGE_OK;
  for (int64_t i = 0; i < part->variables && !status; ++i) {
    const hetstage_array block = array_of(part, i);
    status = hetstage_put(stage, part->names[i], step, &block, where, HETSTAGE_FOREVER);
  }
  return cause(in_steps && !status ? hetstage_end_step(stage) : status);
}

static hetstage_status learn_length(Part* part) {
  const hetstage_step_info* info;
  const hetstage_status status =
      hetstage_info(stage, part->names[0], offered, HETSTAGE_FOREVER, &info);
  if (!status) part->length = info->shape[0];
  hetstage_info_free(info);
  return status;
}

const char* receive_step(Part* part, int64_t step) {
  const hetstage_selection slab = {HETSTAGE_ABI, .start = part->start};
  const hetstage_selection* what = is_whole(part) ? NULL : &slab;
  hetstage_status status =
      hetstage_next_step(stage, part->names, part->variables, 0, HETSTAGE_FOREVER, &offered);
  ++steps_received;
  if (part->local_blocks && !status) return cause(get_local_blocks(part));
  if (part->length_count && !status) status = learn_length(part);
  for (int64_t i = 0; i < part->variables && !status; ++i) {
    const hetstage_array out = array_of(part, i);
    status = hetstage_get(stage, part->names[i], offered, &out, what, HETSTAGE_FOREVER);
  }
  return cause(status);
}

/* A burst of one step is timed from its start, where it would otherwise free the one before. */
const char* end_burst(Part* part, int64_t last_step) {
  return steps_received == 1 ? cause(hetstage_release(stage, part->names[0], last_step)) : NULL;
}

void finish(void) { hetstage_close(stage); }
