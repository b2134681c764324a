/* Gets "cube" to a GPU in Fortran's order, and puts it back from there in several ways. */

#include <hetstage.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxPushCurrent_v2(void* context);
int cuMemAlloc_v2(void** address, size_t size);
int cuMemcpyAsync(void* to, const void* from, size_t size, void* stream);
int cuStreamCreate(void** stream, unsigned flags);

static void require(int condition) {
  if (condition) return;
  fprintf(stderr, "%s\n", hetstage_last_error());
  exit(1);
}

static const char* broken_kernel(const hetstage_copy* copy, void* context) {
  return copy->element_bytes == sizeof(double) ? context : "wrong elements";
}

int main(void) {
  const int64_t shape[] = {30, 50, 70}, strides[] = {8, 8 * 30, 8 * 30 * 50};
  hetstage_array cube = {
      .version = HETSTAGE_ABI, .ndim = 3, .dtype = "f8", .shape = shape, .strides_bytes = strides};
  void* context;
  require(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxPushCurrent_v2(context));
  require(!cuMemAlloc_v2(&cube.data, 8 * 30 * 50 * 70));

  hetstage_stage* stage;
  hetstage_request* request;
  require(!hetstage_connect(NULL, NULL, 10, &stage));
  require(!hetstage_get(stage, "cube", 0, &cube, NULL, 10));
  require(!hetstage_put(stage, "as it lies", 0, &cube, NULL, 10));
  require(!cuStreamCreate(&cube.stream, 1));
  cube.layout = "C";
  require(!hetstage_put_async(stage, "in C order", 0, &cube, NULL, 10, &request));
  require(!hetstage_wait(&request));

  const size_t size_bytes = 8 * 30 * 50 * 70;
  hetstage_lease *view, *block;
  hetstage_array like = {.version = HETSTAGE_ABI, .ndim = 3, .dtype = "f8", .shape = shape};
  like.layout = "F";
  require(!hetstage_view_device(stage, "as it lies", 0, &like, NULL, 0, 10, &view));
  const void* viewed = hetstage_lease_array(view)->data;
  require(!hetstage_reserve_device(stage, "reserved", 0, &like, NULL, 0, 10, &block));
  require(!cuMemcpyAsync(hetstage_lease_array(block)->data, viewed, size_bytes, cube.stream));
  require(!hetstage_commit_and_free(block));
  require(!hetstage_reserve_device(stage, "reused", 0, &like, NULL, 0, 10, &block));
  char* reused = hetstage_lease_array(block)->data;
  require(!cuMemcpyAsync(reused, viewed, size_bytes, cube.stream));
  require(!hetstage_commit(block));
  require(!cuMemcpyAsync(reused + 8, viewed, size_bytes - 8, cube.stream));
  hetstage_lease_free(block);
  hetstage_lease_free(view);
  require(hetstage_view_device(stage, "cube", 0, NULL, NULL, 99, 10, &view) < 0);

  cube.kernel = broken_kernel;
  cube.kernel_context = "out of order";
  require(hetstage_put(stage, "never", 0, &cube, NULL, 10) == HETSTAGE_ERR_ARGUMENT);
  require(strstr(hetstage_last_error(), "out of order") != NULL);
  return hetstage_close(stage);
}
