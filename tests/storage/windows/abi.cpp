// Holds the table of the ABI that is chosen at run time against this MPI's header.
#include <mpi.h>

#include <cstdio>

#include "mpi/library.hpp"

int main() {
  const hetstage::mpi::Abi& abi = hetstage::mpi::abi();
#define SAME(ours, theirs) \
  if (abi.ours != (hetstage::mpi::Handle)(theirs)) std::printf("%s differs\n", #theirs)
  static_assert(sizeof(MPI_Aint) == 8 && sizeof(MPI_Count) == 8 && MPI_PROC_NULL < 0);
  static_assert(sizeof(MPI_Win) == sizeof(MPI_Comm) && sizeof(MPI_Info) == sizeof(MPI_Comm));
  static_assert(MPI_SUCCESS == 0 && MPI_MAX_INFO_KEY < 512 && MPI_MAX_ERROR_STRING <= 1024);
  SAME(has_int_handles, sizeof(MPI_Comm) == sizeof(int));
  SAME(comm_world, MPI_COMM_WORLD);
  SAME(comm_self, MPI_COMM_SELF);
  SAME(info_null, MPI_INFO_NULL);
  SAME(win_null, MPI_WIN_NULL);
  SAME(byte, MPI_BYTE);
  SAME(int_type, MPI_INT);
  SAME(op_min, MPI_MIN);
  SAME(op_bor, MPI_BOR);
  SAME(errors_return, MPI_ERRORS_RETURN);
  SAME(comm_type_shared, MPI_COMM_TYPE_SHARED);
  SAME(mode_nosucceed, MPI_MODE_NOSUCCEED);
  SAME(mode_create, MPI_MODE_CREATE);
  SAME(mode_rdwr, MPI_MODE_RDWR);
  SAME(win_base, MPI_WIN_BASE);
  SAME(win_size, MPI_WIN_SIZE);
  SAME(win_disp_unit, MPI_WIN_DISP_UNIT);
  SAME(win_create_flavor, MPI_WIN_CREATE_FLAVOR);
  SAME(win_flavor_allocate, MPI_WIN_FLAVOR_ALLOCATE);
  SAME(win_flavor_shared, MPI_WIN_FLAVOR_SHARED);
  SAME(err_access, MPI_ERR_ACCESS);
  SAME(err_bad_file, MPI_ERR_BAD_FILE);
  SAME(err_file_in_use, MPI_ERR_FILE_IN_USE);
  SAME(err_info_value, MPI_ERR_INFO_VALUE);
  SAME(err_io, MPI_ERR_IO);
  SAME(err_no_space, MPI_ERR_NO_SPACE);
  SAME(max_error_string, MPI_MAX_ERROR_STRING);
  SAME(max_info_val, MPI_MAX_INFO_VAL);
  int is_initialized;
  MPI_Initialized(&is_initialized);  // So that the linker keeps the library.
  std::puts(abi.name);
}
