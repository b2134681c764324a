/* scripts/installed.sh builds this against an installation, and runs it as a task. */
#include <hetstage.h>
#include <stdio.h>

int main(void) {
  int32_t rows[2][3] = {{1, 2, 3}, {4, 5, 6}}, columns[3][2];
  const int64_t shape[] = {2, 3};
  const hetstage_array block = {HETSTAGE_ABI, 2, "i4", rows, shape};
  const hetstage_array out = {HETSTAGE_ABI, 2, "i4", columns, shape, .layout = "F"};
  hetstage_stage* stage;
  if (hetstage_connect(NULL, NULL, 10, &stage) || hetstage_put(stage, "u", 0, &block, NULL, 10) ||
      hetstage_get(stage, "u", 0, &out, NULL, 10) || hetstage_close(stage)) {
    fprintf(stderr, "%s\n", hetstage_last_error());
    return 1;
  }
  return columns[2][0] != 3 || columns[0][1] != 4;
}
