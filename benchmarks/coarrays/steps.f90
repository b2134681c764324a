! Usage: steps WORDS ROUNDS FOLDER. Prints the mean seconds of each kind of step.
! If FOLDER is not "-", the program also checkpoints by hand there, to two files in turn.
program steps
  use iso_c_binding, only: c_int
  use iso_fortran_env, only: int64, real64
  implicit none
  interface
    integer(c_int) function fdatasync(descriptor) bind(c)
      import :: c_int
      integer(c_int), value :: descriptor
    end function
  end interface
  integer(int64), allocatable :: a(:)[:], got(:)
  integer(int64) :: n, start, finish, rate, stamp
  integer :: rounds, units(0:1), i, next
  character(4096) :: word, folder

  call get_command_argument(1, word)
  read (word, *) n
  call get_command_argument(2, word)
  read (word, *) rounds
  call get_command_argument(3, folder)
  next = mod(this_image(), num_images()) + 1
  stamp = 0
  allocate (a(n)[*], source=0_int64)
  allocate (got(n), source=0_int64)
  if (folder /= "-") then
    do i = 0, 1
      write (word, "(a, '/', i0, '.', i0)") trim(folder), this_image(), i
      open (newunit=units(i), file=word, access="stream")
    end do
  end if

  call measure("all", n)
  call measure("hundredth", n / 100)
  call measure("word", 1_int64)
  do i = 0, rounds
    if (i == 1) call system_clock(start, rate)
    call fetch(a, got)
  end do
  call report("get")
  if (any(got /= a)) error stop "wrong data"
  sync all

contains

  ! A step sets that many words, and synchronizes. Two steps come first, one for each copy.
  subroutine measure(name, words)
    character(*), intent(in) :: name
    integer(int64), intent(in) :: words
    integer :: round, unit

    do round = -1, rounds
      if (round == 1) call system_clock(start, rate)
      stamp = stamp + 1
      a(:words) = stamp
      if (folder /= "-") then
        unit = units(modulo(round, 2))
        write (unit, pos=1) a
        flush (unit)
        if (fdatasync(fnum(unit)) /= 0) error stop "cannot sync"
      end if
      sync all
    end do
    call report(name)
  end subroutine

  ! From an allocatable coarray, OpenCoarrays would get one element at a time.
  subroutine fetch(from, to)
    integer(int64), intent(in) :: from(n)[*]
    integer(int64), intent(out) :: to(n)

    to = from(:)[next]
  end subroutine

  subroutine report(name)
    character(*), intent(in) :: name

    call system_clock(finish)
    if (this_image() == 1) print *, name, real(finish - start, real64) / rate / rounds
  end subroutine

end program
