! A vibrating membrane, in standard Coarray Fortran and with no code for checkpoints.
! Usage: membrane SIZE STEPS RESULT_FILE [LIFETIME]
! With LIFETIME, the last image dies in the middle of the step after that many.
!
! It can resume because all its state is in coarrays, the step too, and because it sets the
! initial condition only at step 0.
program membrane
  use iso_fortran_env, only: real64
  implicit none
  real(real64), parameter :: pi = acos(-1.0_real64), courant2 = 0.25_real64
  integer :: step[*] = 0
  real(real64), allocatable :: u(:, :, :)[:]  ! This image's columns, at two times.
  real(real64), allocatable :: wide(:, :)     ! The present ones, with their surroundings.
  real(real64) :: turn, error
  integer :: n, columns, steps, lifetime, first, now, me

  me = this_image()
  n = number(1)
  steps = number(2)
  lifetime = merge(number(4), -1, command_argument_count() == 4)
  if (n < 1 .or. mod(n, num_images()) /= 0) error stop "the images must divide SIZE"
  columns = n / num_images()
  ! The angle by which this scheme turns the mode in a step.
  turn = acos(1 - 2 * courant2 * (sin(pi / (n + 1))**2 + sin(1.5_real64 * pi / (n + 1))**2))

  allocate (u(n, columns, 0:1)[*], source=0.0_real64)
  allocate (wide(0:n + 1, 0:columns + 1), source=0.0_real64)
  if (step == 0) then
    u(:, :, 0) = exact(0)
    u(:, :, 1) = exact(-1)
  end if
  first = step
  sync all

  do while (step < steps)
    now = mod(step, 2)
    wide(1:n, 1:columns) = u(:, :, now)
    if (me > 1) wide(1:n, 0) = u(:, columns, now)[me - 1]
    if (me < num_images()) wide(1:n, columns + 1) = u(:, 1, now)[me + 1]
    u(:, :, 1 - now) = (2 - 4 * courant2) * u(:, :, now) - u(:, :, 1 - now) + courant2 * &
                       (wide(0:n - 1, 1:columns) + wide(2:n + 1, 1:columns) + &
                        wide(1:n, 0:columns - 1) + wide(1:n, 2:columns + 1))
    if (me == num_images() .and. step - first == lifetime) fail image
    step = step + 1
    sync all
  end do

  error = maxval(abs(u(:, :, mod(step, 2)) - exact(step)))
  call co_max(error)
  if (.not. error < 1e-9_real64) error stop "the result is wrong"
  if (me == 1) then
    call write_result()
    print "(2(a, i0), a, es7.1)", "went from step ", first, " to ", step, "; the error is ", error
  end if

contains

  function exact(at) result(mode)
    integer, intent(in) :: at
    real(real64) :: mode(n, columns)
    integer :: i, j

    do concurrent(i=1:n, j=1:columns)
      mode(i, j) = cos(at * turn) * sin(2 * pi * i / (n + 1)) * &
                   sin(3 * pi * ((me - 1) * columns + j) / (n + 1))
    end do
  end function

  subroutine write_result()
    real(real64), allocatable :: part(:, :)
    character(4096) :: path
    integer :: unit, image

    allocate (part(n, columns))
    call get_command_argument(3, path)
    open (newunit=unit, file=path, access="stream", status="replace")
    do image = 1, num_images()
      part(:, :) = u(:, :, mod(step, 2))[image]
      write (unit) part
    end do
    close (unit)
  end subroutine

  integer function number(position)
    integer, intent(in) :: position
    character(32) :: word

    call get_command_argument(position, word)
    number = 0
    if (word /= "") read (word, *) number
  end function

end program
