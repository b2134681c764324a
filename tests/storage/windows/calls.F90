! Each run adds its neighbour's rank + 1 to a window, and 1 to attached memory.
! BINDING is 77 for mpif.h, 90 for `use mpi`, or 2008.
program calls
#if BINDING == 2008
  use mpi_f08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
#if BINDING == 90
  use mpi
#endif
  use iso_c_binding
  implicit none
#if BINDING == 77
  include 'mpif.h'
#endif
  HANDLE(MPI_Info) :: info, used
  HANDLE(MPI_Win) :: win
  integer :: rank, ranks, error, unit
  integer(MPI_ADDRESS_KIND) :: bytes = 40, at = 3, attribute, its_bytes
  integer(c_int), pointer :: values(:)
  integer(c_int), asynchronous :: amount
  type(c_ptr) :: base, its_base
  logical :: is_set
  character(40) :: word

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call MPI_Info_create(info, error)
  call MPI_Info_set(info, 'alloc_type', 'storage', error)

  write (word, '(a, i0)') 'window.', rank
  call MPI_Info_set(info, 'storage_alloc_filename', word, error)
  call MPI_Win_allocate(bytes, 4, info, MPI_COMM_WORLD, base, win, error)
  call MPI_Win_get_attr(win, MPI_WIN_BASE, attribute, is_set, error)
  if (attribute /= transfer(base, attribute)) error stop 'base'
  call MPI_Win_get_attr(win, MPI_WIN_SIZE, attribute, is_set, error)
  if (attribute /= bytes) error stop 'size'
  call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, attribute, is_set, error)
  if (attribute /= 4) error stop 'unit'
  call MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, attribute, is_set, error)
  if (attribute /= MPI_WIN_FLAVOR_ALLOCATE) error stop 'flavor'
  call MPI_Win_get_info(win, used, error)
  call MPI_Info_get(used, 'storage_alloc_order', len(word), word, is_set, error)
  if (word /= 'memory_first') error stop 'info'
  amount = rank + 1
  call MPI_Win_lock_all(0, win, error)
  call MPI_Accumulate(amount, 1, MPI_INTEGER, mod(rank + 1, ranks), at, 1, MPI_INTEGER, MPI_SUM, win, error)
  call MPI_Win_sync(win, error)
  call MPI_Win_unlock_all(win, error)
  call MPI_Win_free(win, error)

  call MPI_Info_set(info, 'storage_alloc_filename', 'shared', error)
  call MPI_Win_allocate_shared(bytes, 4, info, MPI_COMM_WORLD, base, win, error)
  call MPI_Win_shared_query(win, mod(rank + 1, ranks), its_bytes, unit, its_base, error)
  if (its_bytes /= bytes .or. unit /= 4) error stop 'query'
  call c_f_pointer(its_base, values, [10])
  values(10) = values(10) + rank + 1
  call MPI_Win_free(win, error)

  write (word, '(a, i0)') 'memory.', rank
  call MPI_Info_set(info, 'storage_alloc_filename', word, error)
  call MPI_Info_set(info, 'storage_alloc_unlink', merge('true ', 'false', rank == 1), error)
  call MPI_Alloc_mem(bytes, info, base, error)
  call c_f_pointer(base, values, [10])
  call MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, win, error)
  call MPI_Win_attach(win, values, bytes, error)
  values = values + 1
  call MPI_Win_detach(win, values, error)
  call MPI_Win_free(win, error)
  call MPI_Free_mem(values, error)
  call MPI_Finalize(error)
end program
