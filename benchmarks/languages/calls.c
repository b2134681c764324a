/* Each call returns 0 if all went well. The arrays are n by n. */
#include <hetstage.h>

static hetstage_stage* stage;

int begin(void) { return hetstage_connect(NULL, NULL, 10, &stage); }

int end(void) { return hetstage_close(stage); }

int put(const char* name, double* data, int n, int steps) {
  const int64_t shape[] = {n, n};
  const hetstage_array block = {HETSTAGE_ABI, 2, "f8", data, shape};
  int status = 0;
  for (int step = 0; step < steps && !status; ++step) {
    status = hetstage_put(stage, name, step, &block, NULL, HETSTAGE_FOREVER);
  }
  return status;
}

int get(const char* name, double* data, int n, int steps) {
  const int64_t shape[] = {n, n};
  const hetstage_array out = {HETSTAGE_ABI, 2, "f8", data, shape};
  int status = 0;
  for (int step = 0; step < steps && !status; ++step) {
    status = hetstage_get(stage, name, step, &out, NULL, HETSTAGE_FOREVER);
  }
  return status;
}

int follow(const char* name, double* data, int n, int steps) {
  const int64_t shape[] = {n, n};
  const hetstage_array out = {HETSTAGE_ABI, 2, "f8", data, shape};
  int64_t step = -1;
  while (hetstage_next_step(stage, &name, 1, 0, HETSTAGE_FOREVER, &step) == HETSTAGE_OK) {
    if (hetstage_get(stage, name, step, &out, NULL, HETSTAGE_FOREVER)) return -1;
  }
  return step != steps - 1;
}
