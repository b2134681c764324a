! Runs the case that its argument names. test_fortran.py puts what it reads and checks what it puts.
module cases
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env
  use hetstage
  implicit none
  type(hetstage_stage) :: stage
  integer :: stat

contains

  subroutine ok()
    call expect(HETSTAGE_OK)
  end subroutine

  subroutine expect(status, words)
    integer, intent(in) :: status
    character(*), intent(in), optional :: words
    if (stat /= status) error stop "another status: " // hetstage_last_error()
    if (.not. present(words)) return
    if (index(hetstage_last_error(), words) == 0) error stop "other words: " // hetstage_last_error()
  end subroutine

  subroutine check(what, holds)
    character(*), intent(in) :: what
    logical, intent(in) :: holds
    if (.not. holds) error stop what
  end subroutine

  !> Python's CUBE.
  function cube()
    real(real64) :: cube(3, 5, 7)
    integer :: k
    cube = reshape([(real(k, real64), k=0, 104)], shape(cube), order=[3, 2, 1])
  end function

  subroutine types()
    integer(int8) :: i1(2, 1, 2, 1, 2, 1, 2)
    integer(int16) :: i2(2, 1, 1, 1, 1, 1, 1, 1, 3)
    real(real32) :: f4
    real(real64) :: none(5) = 0
    complex(real64) :: c16(2)
    character(3), target :: words(2) = ["abc", "de "]
    i1 = 1; i2 = 2
    call hetstage_put(stage, "i1", i1(:, :, :, :, 2:, :, :), 0, stat); call ok
    call hetstage_put(stage, "i2", i2, 0, stat); call ok
    call hetstage_put(stage, "i2", i2(:1, :, :, :, :, :, :, :, ::2), 1, stat)
    call expect(HETSTAGE_ERR_BOUNDS, "contiguous")
    call hetstage_put(stage, "i4   ", [4, 4], 0, stat); call ok
    call hetstage_put(stage, "i8", 8_int64, 0_int64, stat); call ok
    call hetstage_put(stage, "f4", 4.0, 0, stat, timeout=5); call ok
    call hetstage_put(stage, "f8", 2 * pack(none, none > 0), 0, stat, timeout=5.0); call ok
    call hetstage_get(stage, "f8", none(5:1), 0, stat); call ok
    call hetstage_put(stage, "c8", [(8, 1)], 0, stat, timeout=5d0); call ok
    call hetstage_put(stage, "c16", [(1d0, 6d0), (2d0, 7d0)], 0, stat); call ok
    call hetstage_put(stage, "b1", [.true._c_bool, .false._c_bool], 0, stat); call ok
    call hetstage_put(stage, "S3", hetstage_array("S3", c_loc(words), [2]), 0, stat); call ok
    call hetstage_get(stage, "f4", f4, 0, stat); call ok
    call hetstage_get(stage, "c16", c16(2:1:-1), 0, stat); call ok
    call check("types", f4 == 4 .and. all(c16 == [(2, 7), (1, 6)]))
  end subroutine

  subroutine local_blocks()
    type(hetstage_block_info), allocatable :: blocks(:)
    type(hetstage_lease) :: lease
    real(real64) :: a(3, 5, 7), back(3, 5, 4), level
    real(real64), pointer :: seen(:, :, :)
    a = cube()
    call hetstage_begin_step(stage, 0, stat); call ok
    call hetstage_put_block(stage, "rows", a(:1, :, :), 0, stat); call ok
    call hetstage_put_block(stage, "rows", a(2:, :, :), 0, stat); call ok
    call hetstage_put_block(stage, "slabs", a(:, :, :3), 0, stat); call ok
    call hetstage_put_block(stage, "slabs", a(:, :, 4:), 0, stat, attrs='{"level": 2}'); call ok
    call hetstage_end_step(stage, stat); call ok
    call hetstage_blocks(stage, "rows", 0, blocks, stat); call ok
    call check("start", size(blocks) == 2 .and. all(blocks(2)%start == [2, 1, 1]))
    call hetstage_blocks(stage, "slabs", 0, blocks, stat); call ok
    call check("shape", all(blocks(2)%shape == [3, 5, 4]) .and. .not. allocated(blocks(2)%start))
    call hetstage_attribute(blocks(2), "level", level, stat); call ok
    call check("level", level == 2 .and. blocks(2)%index == 2 .and. blocks(2)%rank == 0)
    call hetstage_get(stage, "slabs", back, 0, stat, block=2); call ok
    call hetstage_view(stage, "slabs", seen, 0, lease, stat, block=1); call ok
    call check("elements", all(back == a(:, :, 4:)) .and. all(seen == a(:, :, :3)))
    call hetstage_free(lease)
    call hetstage_get(stage, "slabs", back, 0, stat, block=0)
    call expect(HETSTAGE_ERR_BOUNDS, "Count from 1")
  end subroutine

  subroutine sections()
    real(real64) :: a(3, 5, 7), ghosts(0:4, -1:5, 7), back(6, 5, 7)
    real(real64), allocatable :: shifted(:, :, :)
    integer :: part, start(3), count(3), last(3)
    a = cube()
    allocate(shifted(-1:1, 0:4, 2:8), source=a)
    call hetstage_put(stage, "shifted", shifted, 0, stat); call ok
    call hetstage_put(stage, "section", a(3:1:-1, 2, ::3), 0, stat); call ok
    call hetstage_put(stage, "expression", 2 * a([3, 1], :, :), 0, stat); call ok
    do part = 0, 3
      call hetstage_decompose(shape(a), 4, part, start, count, stat); call ok
      last = start + count - 1
      call hetstage_put(stage, "parts", a(start(1):last(1), start(2):last(2), start(3):last(3)), 0, &
                        stat, start=start, global_shape=shape(a, int64)); call ok
    end do
    back = -1
    call hetstage_get(stage, "cube", back(6:1:-2, :, :), 0, stat); call ok
    call check("backwards", all(back(6:1:-2, :, :) == a) .and. all(back(1::2, :, :) == -1))
    call hetstage_get(stage, "cube", back(:2, :2, :3), 0, stat, start=[2, 3, 1], every=[1, 2, 3])
    call ok; call check("every", all(back(:2, :2, :3) == a(2:, 3::2, ::3)))
    ghosts = -1
    call hetstage_get(stage, "cube", ghosts(:, 0:3, :), 0, stat, start=[1, 1, 1], halo=[1, 1, 0], &
                      periodic=[.true., .false., .false.]); call ok
    call check("halo", all(ghosts(:, 1:3, :) == a([3, 1, 2, 3, 1], :3, :)))
    call check("outside", all(ghosts(:, :0, :) == -1))
  end subroutine

  subroutine components()
    type :: particle
      real(real64) :: mass
      complex(real64) :: z
      integer :: id
    end type
    type(particle), target, asynchronous :: p(5000), q(5000)
    type(hetstage_request) :: request
    integer :: k
    p = [(particle(0, cmplx(k, -k, real64), k), k=1, size(p))]
    q = particle(0, 0, 0)
    call hetstage_put(stage, "id", p(::2)%id, 0, stat); call ok
    call hetstage_get(stage, "id", q(2::2)%id, 0, stat); call ok
    call check("ids", all(q(2::2)%id == p(::2)%id) .and. all(q(::2)%id == 0))
    call hetstage_get_async(stage, "z", hetstage_array(q%z), 0, request, stat); call ok
    call hetstage_put(stage, "z", hetstage_array(p%z), 0, stat); call ok
    call hetstage_wait(request, stat); call ok
    call check("z", all(q%z == p%z) .and. all(q%mass == 0))
    call hetstage_put_fields(stage, "p", [hetstage_array(p%id), hetstage_array(p%z)], ["id", "z "], &
                             0, stat); call ok
    call hetstage_get(stage, "p", q%id, 0, stat, field="id"); call ok
    call check("field", all(q%id == p%id))
  end subroutine

  subroutine requests()
    real(real64), target, asynchronous :: a(3, 5, 7), b(3, 5, 7)
    type(hetstage_request) :: getting, putting
    a = cube(); b = 0
    call hetstage_get_async(stage, "later", hetstage_array(b(:, ::2, :)), 0, getting, stat); call ok
    call hetstage_test(getting, stat); call expect(HETSTAGE_PENDING)
    call hetstage_put_async(stage, "later", hetstage_array(a), 0, getting, stat)
    call expect(HETSTAGE_ERR_ARGUMENT, "in use")
    call hetstage_put_async(stage, "later", hetstage_array(a(:, 2:4, :)), 0, putting, stat); call ok
    call hetstage_wait(putting, stat); call ok
    call hetstage_wait(getting, stat); call ok
    call check("async", all(b(:, ::2, :) == a(:, 2:4, :)))
    call hetstage_get_async(stage, "never", hetstage_array(b), 0, getting, stat); call ok
    call hetstage_cancel(getting, stat); call expect(HETSTAGE_ERR_CANCELLED)
    ! A change between the put and its copy shows only if the section was passed as it lies.
    call hetstage_put_borrowed(stage, "lent", hetstage_array(a(::2, :, 7)), 0, putting, stat); call ok
    a = -a
    call hetstage_wait(putting, stat); call ok
  end subroutine

  subroutine leases()
    real(real64) :: a(3, 5, 7)
    real(real64), pointer :: whole(:, :, :), p(:, :, :), flat(:), one
    type(hetstage_lease) :: block, lease
    integer :: i, j, k, n(3)
    a = cube()
    call hetstage_reserve(stage, "r", whole, shape(a), 0, block, stat, attrs='{"t": 1}'); call ok
    whole = a
    call hetstage_commit(block, stat); call ok
    call hetstage_free(block)
    call hetstage_view(stage, "r", whole, 0, block, stat); call ok
    do i = 0, 3; do j = 1, 4, 3; do k = 1, 3, 2
      n = [i, j, k]
      call hetstage_view(stage, "r", p, 0, lease, stat, start=[min(2, 4 - i), 2, 3], count=n); call ok
      call check("a view's shape", all(shape(p) == n))
      if (i > 0) then
        call check("a view", all(p == a(min(2, 4 - i):min(i + 1, 3), 2:j + 1, 3:k + 2)))
        call check("in place", c_associated(c_loc(p(1, 1, 1)), c_loc(whole(min(2, 4 - i), 2, 3))))
      end if
      call hetstage_free(lease)
    end do; end do; end do
    call hetstage_view(stage, "cube", p, 0, lease, stat); call ok
    call check("a converted view", all(p == a))
    call hetstage_free(lease)
    call hetstage_view(stage, "r", flat, 0, lease, stat); call expect(HETSTAGE_ERR_BOUNDS, "rank 3")
    call check("no view", .not. associated(flat))
    call hetstage_reserve(stage, "one", one, [integer ::], 0, lease, stat); call ok
    one = 5
    call hetstage_commit(lease, stat); call ok
  end subroutine

  subroutine catalog()
    type(hetstage_step_info) :: info
    character(:), allocatable :: text, names(:)
    real(real64) :: time, origin(2)
    integer(int64) :: step, bytes
    integer :: small
    small = -1
    call hetstage_next_step(stage, ["a ", "bb"], small, stat); call ok
    call check("the first step", small == 2)
    call hetstage_latest(stage, "a", small, stat); call expect(HETSTAGE_ERR_BOUNDS, "int64")
    step = 2
    call hetstage_next_step(stage, "a", step, stat, latest=.true.); call ok
    call check("the latest step", step == 2_int64**40)
    call hetstage_next_step(stage, "a", step, stat, timeout=0); call expect(HETSTAGE_ERR_TIMEOUT)
    call hetstage_release(stage, "a", 0, stat); call ok
    call hetstage_info(stage, "bb", 2, info, stat); call ok
    call check("info", info%dtype == "<i2" .and. all(info%shape == [4, 3]) .and. info%complete)
    call check("blocks", all(info%block_starts == reshape([1, 1, 2, 1], [2, 2])))
    call check("counts", all(info%block_counts(:, 2) == [3, 3]) .and. index(info%attrs, "time") > 0)
    call hetstage_attribute(stage, "bb", 2, "time", time, stat); call ok
    call hetstage_attribute(stage, "bb", 2, "origin", origin, stat); call ok
    call hetstage_attribute(stage, "bb", 2, "unit", text, stat); call ok
    call check("attributes", time == 0.1d0 .and. all(origin == [1, -2]) .and. text == "K")
    call hetstage_variables(stage, names, stat); call ok
    call check("names", size(names) == 3 .and. names(1) == "a" .and. names(3) == "cube")
    call hetstage_stat(stage, "resident_bytes", bytes, stat); call ok
    call check("bytes", bytes > 0)
    call hetstage_delete(stage, "a", 2, stat); call ok
    call hetstage_delete(stage, "bb", stat); call ok
    call hetstage_put(stage, "done", 1, 0, stat); call ok
    call hetstage_finish(stage, "done", stat); call ok
    step = 0
    call hetstage_next_step(stage, "done", step, stat); call expect(HETSTAGE_END)
  end subroutine

  subroutine steps()
    real(real64), target, asynchronous :: a(3, 5, 7)
    type(hetstage_request) :: request
    integer :: step
    a = cube()
    step = 0
    call hetstage_begin_step(stage, 1, stat); call ok
    call hetstage_put(stage, "t", 0.5d0, 1, stat); call ok
    call hetstage_put_async(stage, "field", hetstage_array(a), 1, request, stat); call ok
    call hetstage_latest(stage, "t", step, stat); call ok
    call check("an open step is unseen", step == -1)
    call hetstage_begin_step(stage, 2, stat); call expect(HETSTAGE_ERR_ARGUMENT, "still open")
    call hetstage_end_step(stage, stat); call ok
    call hetstage_wait(request, stat); call ok

    call hetstage_begin_step(stage, 2_int64, stat, names=["t    ", "field"]); call ok
    call hetstage_put(stage, "t", 1.0d0, 2, stat); call ok
    call hetstage_put(stage, "field", -a, 2, stat); call ok
    call hetstage_abort_step(stage, stat); call ok
    call hetstage_begin_step(stage, 3, stat, names="t"); call ok
    call hetstage_put(stage, "t", 1.5d0, 3, stat); call ok
    call hetstage_end_step(stage, stat); call ok

    call hetstage_latest(stage, ["t    ", "field"], step, stat); call ok
    call check("the latest of both", step == 1)
    call hetstage_end_step(stage, stat); call expect(HETSTAGE_ERR_ARGUMENT, "no step is open")
    call hetstage_begin_step(stage, 4, stat, names=[character ::])
    call expect(HETSTAGE_ERR_ARGUMENT, "at least one")
  end subroutine

  subroutine unwatched()
    real(real32), target, asynchronous :: a(3, 5, 7) = 0
    type(hetstage_stage) :: other
    type(hetstage_request) :: request
    call hetstage_connect(other, stat); call ok
    call hetstage_put_async(other, "cube", hetstage_array(a), 0, request, stat); call ok
    call hetstage_close(other, stat)
    call check("close reports the put", stat < 0 .and. index(hetstage_last_error(), "<f4") > 0)
  end subroutine

  subroutine put_assumed_size(a)
    real(real64), intent(in) :: a(3, *)
    call hetstage_put(stage, "assumed", a, 0, stat)
  end subroutine

  subroutine errors()
    type(hetstage_stage) :: none
    real(real64), target :: a(3, 5, 7), plane(3, 5)
    real(real32) :: single(3, 5, 7), halved(2, 5, 7)
    a = 0
    call hetstage_get(stage, "cube", single, 0, stat); call expect(HETSTAGE_ERR_TYPE, "Give it <f8")
    call hetstage_get(stage, "cube", plane, 0, stat); call expect(HETSTAGE_ERR_BOUNDS, "(3, 5, 7)")
    call hetstage_get(stage, "cube", a, 0, stat, start=[0, 1, 1])
    call expect(HETSTAGE_ERR_BOUNDS, "Count from 1")
    call hetstage_get(stage, "cube", a, 0, stat, start=[1, 2, 1])
    call expect(HETSTAGE_ERR_BOUNDS, "In Fortran")
    call hetstage_get(stage, "cube", a, 0, stat, start=[1, 1])
    call expect(HETSTAGE_ERR_BOUNDS, "start has 2 entries. Give it 3")
    call hetstage_get(stage, "cube", a, 0.5, stat); call expect(HETSTAGE_ERR_ARGUMENT, "integer")
    call hetstage_get(stage, "cube", a, 1, stat, timeout=0); call expect(HETSTAGE_ERR_TIMEOUT)
    call hetstage_get(none, "cube", a, 0, stat); call expect(HETSTAGE_ERR_ARGUMENT, "stage")
    call hetstage_get(stage, "cube", hetstage_array("real", c_loc(a), shape(a)), 0, stat)
    call expect(HETSTAGE_ERR_TYPE, "'real' is no dtype")
    call hetstage_put(stage, " ", a, 0, stat); call expect(HETSTAGE_ERR_ARGUMENT, "cannot name")
    call put_assumed_size(a); call expect(HETSTAGE_ERR_BOUNDS, "Pass a section")
    call check("untouched", all(a == 0))
    call hetstage_get(stage, "cube", halved, 0, stat, plugin="native_halve"); call ok
    a = cube()
    call check("a plugin", all(halved == a(::2, :, :)))
    call hetstage_put(stage, "doomed", a, 0, stat); call ok
    call hetstage_fail(stage, "it diverged  ", stat); call ok
  end subroutine

  integer(c_int) function alone(bytes, size_bytes, context) bind(c)
    character(kind=c_char) :: bytes(*)
    integer(c_size_t), value :: size_bytes
    type(c_ptr), value :: context
    alone = merge(0, 1, size_bytes > 0 .and. .not. c_associated(context))
    bytes(1) = bytes(1)
  end function

  subroutine group()
    type(hetstage_stage) :: ranks(0:1)
    character(300) :: address
    integer :: rank
    call get_environment_variable("HETSTAGE_ADDRESS", address)
    do rank = 0, 1
      call hetstage_connect(ranks(rank), stat, address, rank, 2, "job", tcp=rank == 1); call ok
    end do
    do rank = 0, 1
      call hetstage_put(ranks(rank), "shapeless", [rank, rank], 0, stat, start=[1 + 2 * rank])
      call ok
      call hetstage_close(ranks(rank), stat); call ok
    end do
    call hetstage_connect(ranks(0), stat, rank=0, ranks=1, broadcast=alone, one_thread=.true.)
    call ok
  end subroutine

  !> The cases of inputs.py, from the file `table`. Prints the status of each put.
  subroutine table()
    character(:), allocatable :: name, dtype, attrs
    integer(int64) :: step, start, count, whole, lengths(3)
    integer(int8), target :: bytes(256), got(256)
    real(real64) :: timeout
    integer :: unit, k, status
    bytes = [(int(merge(k, k - 256, k < 128), int8), k=0, 255)]
    open (newunit=unit, file="table", access="stream", action="read")
    do
      read (unit, iostat=status) step, start, count, whole, timeout, lengths
      if (status /= 0) exit
      name = repeat(" ", lengths(1))
      dtype = repeat(" ", lengths(2))
      attrs = repeat(" ", lengths(3))
      read (unit) name, dtype, attrs
      call hetstage_put(stage, name, hetstage_array(dtype, c_loc(bytes), [count]), step, stat, &
                        start=[start + 1], global_shape=[whole], attrs=attrs, timeout=timeout)
      print *, stat
      if (stat /= HETSTAGE_OK) cycle
      got = 0
      call hetstage_get(stage, name, hetstage_array(dtype, c_loc(got), [count]), step, stat, &
                        start=[start + 1], timeout=timeout); call ok
      call check("got", all(got(:count) == bytes(:count)))
    end do
  end subroutine

end module

program main
  use cases
  implicit none
  character(20) :: name
  call get_command_argument(1, name)
  call hetstage_connect(stage, stat); call ok
  select case (name)
  case ("types"); call types
  case ("local_blocks"); call local_blocks
  case ("sections"); call sections
  case ("components"); call components
  case ("requests"); call requests
  case ("leases"); call leases
  case ("catalog"); call catalog
  case ("steps"); call steps
  case ("unwatched"); call unwatched
  case ("errors"); call errors
  case ("group"); call group
  case ("table"); call table
  case default; error stop "no such case"
  end select
  call hetstage_close(stage, stat); call ok
end program
