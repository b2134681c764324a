/* Ends with status 0 after a put that fails, without waiting for it or closing its stage. */
#include <hetstage.h>
#include <stdio.h>

int main(void) {
  static double one = 1;
  hetstage_array block = {HETSTAGE_ABI, .dtype = "f8", .data = &one};
  hetstage_stage* stage;
  hetstage_request* request;
  if (hetstage_connect(NULL, NULL, 10, &stage)) return 2;
  if (hetstage_put(stage, "unclosed", 0, &block, NULL, 10)) return 2;
  block.dtype = "i8";
  if (hetstage_put_async(stage, "unclosed", 0, &block, NULL, 10, &request)) return 2;
  printf("last words");
  return 0;
}
