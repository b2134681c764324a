/* Compiles only while the public headers have version 1's constants, and its structs on a 64-bit
 * machine. Released programs have these numbers built in, so lines are only ever added here. */
#include <hetstage.h>
#include <hetstage_mapreduce.h>
#include <ummap.h>

#define IS(constant, value) _Static_assert((constant) == (value), #constant)
#define AT(type, member, offset, size) \
  _Static_assert(offsetof(type, member) == offset && sizeof((type*)0)->member == size, #member)
/* A struct may grow only with the version. */
#define ENDS(type, version, size) _Static_assert(version > 1 || sizeof(type) == size, #type)

IS(HETSTAGE_MAX_DIMS, 16);
IS(HETSTAGE_OK, 0);
IS(HETSTAGE_END, 1);
IS(HETSTAGE_PENDING, 2);
IS(HETSTAGE_ERR_ARGUMENT, -1);
IS(HETSTAGE_ERR_BOUNDS, -2);
IS(HETSTAGE_ERR_TYPE, -3);
IS(HETSTAGE_ERR_TIMEOUT, -4);
IS(HETSTAGE_ERR_MISSING, -5);
IS(HETSTAGE_ERR_PEER_FAILED, -6);
IS(HETSTAGE_ERR_FULL, -7);
IS(HETSTAGE_ERR_UNAVAILABLE, -8);
IS(HETSTAGE_ERR_WORKFLOW, -9);
IS(HETSTAGE_ERR_PLUGIN, -10);
IS(HETSTAGE_ERR_SERVER_FAILED, -11);
IS(HETSTAGE_ERR_CANCELLED, -12);
IS(HETSTAGE_ERR_SYSTEM, -13);
IS(HETSTAGE_TCP, 1);
IS(HETSTAGE_OUTSIDE, 2);
IS(HETSTAGE_ONE_THREAD, 4);
IS(HETSTAGE_LATEST, 1);

AT(hetstage_field, version, 0, 4);
AT(hetstage_field, ndim, 4, 4);
AT(hetstage_field, name, 8, 8);
AT(hetstage_field, dtype, 16, 8);
AT(hetstage_field, offset_bytes, 24, 8);
AT(hetstage_field, shape, 32, 8);
ENDS(hetstage_field, HETSTAGE_ABI, 40);

AT(hetstage_copy, version, 0, 4);
AT(hetstage_copy, ndim, 4, 4);
AT(hetstage_copy, to, 8, 8);
AT(hetstage_copy, from, 16, 8);
AT(hetstage_copy, shape, 24, 8);
AT(hetstage_copy, to_strides_bytes, 32, 8);
AT(hetstage_copy, from_strides_bytes, 40, 8);
AT(hetstage_copy, element_bytes, 48, 8);
ENDS(hetstage_copy, HETSTAGE_ABI, 56);

AT(hetstage_array, version, 0, 4);
AT(hetstage_array, ndim, 4, 4);
AT(hetstage_array, dtype, 8, 8);
AT(hetstage_array, data, 16, 8);
AT(hetstage_array, shape, 24, 8);
AT(hetstage_array, strides_bytes, 32, 8);
AT(hetstage_array, layout, 40, 8);
AT(hetstage_array, field, 48, 8);
AT(hetstage_array, next, 56, 8);
AT(hetstage_array, stream, 64, 8);
AT(hetstage_array, kernel, 72, 8);
AT(hetstage_array, kernel_context, 80, 8);
ENDS(hetstage_array, HETSTAGE_ABI, 88);

AT(hetstage_placement, version, 0, 4);
AT(hetstage_placement, start, 8, 8);
AT(hetstage_placement, global_shape, 16, 8);
AT(hetstage_placement, attrs, 24, 8);
ENDS(hetstage_placement, HETSTAGE_ABI, 32);

AT(hetstage_selection, version, 0, 4);
AT(hetstage_selection, ndim, 4, 4);
AT(hetstage_selection, start, 8, 8);
AT(hetstage_selection, count, 16, 8);
AT(hetstage_selection, every, 24, 8);
AT(hetstage_selection, halo, 32, 8);
AT(hetstage_selection, periodic, 40, 4);
AT(hetstage_selection, plugin, 48, 8);
ENDS(hetstage_selection, HETSTAGE_ABI, 56);

AT(hetstage_connect_options, version, 0, 4);
AT(hetstage_connect_options, flags, 4, 4);
AT(hetstage_connect_options, rank, 8, 4);
AT(hetstage_connect_options, ranks, 12, 4);
AT(hetstage_connect_options, group, 16, 8);
AT(hetstage_connect_options, broadcast, 24, 8);
AT(hetstage_connect_options, context, 32, 8);
ENDS(hetstage_connect_options, HETSTAGE_ABI, 40);

AT(hetstage_step_info, version, 0, 4);
AT(hetstage_step_info, ndim, 4, 4);
AT(hetstage_step_info, dtype, 8, 8);
AT(hetstage_step_info, element_bytes, 16, 8);
AT(hetstage_step_info, shape, 24, 8);
AT(hetstage_step_info, attrs, 32, 8);
AT(hetstage_step_info, complete, 40, 4);
AT(hetstage_step_info, blocks, 48, 8);
AT(hetstage_step_info, block_starts, 56, 8);
AT(hetstage_step_info, block_counts, 64, 8);
AT(hetstage_step_info, block_hosts, 72, 8);
ENDS(hetstage_step_info, HETSTAGE_ABI, 80);

IS(UMMAP_PTYPE_FIFO, 0);
IS(UMMAP_PTYPE_LIFO, 1);
IS(UMMAP_PTYPE_LRU, 2);
IS(UMMAP_PTYPE_WIRO, 3);
IS(UMMAP_CREATE, 1);
IS(UMMAP_SPARSE, 2);
IS(UMMAP_FORTRAN, 4);
IS(UMMAP_USERFAULTFD, 1);
IS(UMMAP_MPROTECT, 2);
IS(UMMAP_CARRY_ALL, 0);
IS(UMMAP_CARRY_CHANGES, 1);
IS(UMMAP_CARRY_NONE, 2);

AT(ummap_storage, version, 0, 4);
AT(ummap_storage, flags, 4, 4);
AT(ummap_storage, fd, 8, 4);
AT(ummap_storage, ndim, 12, 4);
AT(ummap_storage, offset, 16, 8);
AT(ummap_storage, address, 24, 8);
AT(ummap_storage, variable, 32, 8);
AT(ummap_storage, step, 40, 8);
AT(ummap_storage, dtype, 48, 8);
AT(ummap_storage, shape, 56, 8);
AT(ummap_storage, start, 64, 8);
AT(ummap_storage, count, 72, 8);
ENDS(ummap_storage, UMMAP_ABI, 80);

AT(ummap_options, version, 0, 4);
AT(ummap_options, ptype, 4, 4);
AT(ummap_options, seg_size, 8, 8);
AT(ummap_options, limit, 16, 8);
AT(ummap_options, read_only, 24, 4);
AT(ummap_options, skip_read, 28, 4);
AT(ummap_options, flush_interval, 32, 4);
AT(ummap_options, mechanism, 36, 4);
ENDS(ummap_options, UMMAP_ABI, 40);

IS(HETSTAGE_MR_BYTES, 0);
IS(HETSTAGE_MR_INT, 1);
IS(HETSTAGE_MR_FLOAT, 2);

AT(hetstage_mr_bytes, data, 0, 8);
AT(hetstage_mr_bytes, size, 8, 8);
ENDS(hetstage_mr_bytes, 1, 16);

AT(hetstage_mr_input, version, 0, 4);
AT(hetstage_mr_input, ndim, 4, 4);
AT(hetstage_mr_input, data, 8, 8);
AT(hetstage_mr_input, size, 16, 8);
AT(hetstage_mr_input, source, 24, 8);
AT(hetstage_mr_input, offset, 32, 8);
AT(hetstage_mr_input, corner, 40, 8);
AT(hetstage_mr_input, extents, 48, 8);
AT(hetstage_mr_input, dtype, 56, 8);
ENDS(hetstage_mr_input, HETSTAGE_MAPREDUCE_ABI, 64);

AT(hetstage_mr_output, version, 0, 4);
AT(hetstage_mr_output, emit, 8, 8);
AT(hetstage_mr_output, fail, 16, 8);
ENDS(hetstage_mr_output, HETSTAGE_MAPREDUCE_ABI, 24);

AT(hetstage_mr_job, version, 0, 4);
AT(hetstage_mr_job, keys, 4, 4);
AT(hetstage_mr_job, values, 8, 4);
AT(hetstage_mr_job, results, 12, 4);
AT(hetstage_mr_job, associative, 16, 4);
AT(hetstage_mr_job, create, 24, 8);
AT(hetstage_mr_job, destroy, 32, 8);
AT(hetstage_mr_job, map, 40, 8);
AT(hetstage_mr_job, reduce, 48, 8);
ENDS(hetstage_mr_job, HETSTAGE_MAPREDUCE_ABI, 56);
