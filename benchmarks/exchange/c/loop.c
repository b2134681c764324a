/* A burst from C, with the stamps and the clock of burst.py. It is linked with one transport. */
#include <stddef.h>
#include <time.h>

#include "transport.h"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static const char* move(Part* part, int64_t step) {
  const int64_t length = part->length_count ? part->lengths[step % part->length_count] : 0;
  if (part->sends) {
    for (int64_t i = 0; i < part->stamp_count; ++i) part->data[part->stamps[i]] = step;
    part->length = length;
    return send_step(part, step);
  }
  const char* failure = receive_step(part, step);
  if (failure) return failure;
  if (length && part->length != length) return "a wrong length";
  for (int64_t i = 0; i < part->stamp_count; ++i) {
    if (part->data[part->stamps[i]] != step) return "a wrong stamp";
  }
  return NULL;
}

/** Moves the parts in turn in each step. `bounds` divide the steps into untimed, timed and untimed
 *  ones, and `clock` gets the time at which each of those three ends. */
const char* run(Part* parts, int count, const int64_t bounds[4], double clock[3]) {
  const char* failure = NULL;
  for (int i = 0; i < count && !failure; ++i) failure = begin_burst(&parts[i]);
  for (int phase = 0; phase < 3; ++phase) {
    for (int64_t step = bounds[phase]; step < bounds[phase + 1] && !failure; ++step) {
      for (int i = 0; i < count && !failure; ++i) failure = move(&parts[i], step);
    }
    clock[phase] = now();
  }
  for (int i = 0; i < count && !failure; ++i) failure = end_burst(&parts[i], bounds[3] - 1);
  return failure;
}
