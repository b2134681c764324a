! The calls of calls.c, in Fortran. Names have 8 characters.
module calls
  use, intrinsic :: iso_c_binding
  use hetstage
  implicit none
  type(hetstage_stage) :: stage

contains

  integer(c_int) function connect() result(stat) bind(c, name="begin")
    call hetstage_connect(stage, stat)
  end function

  integer(c_int) function disconnect() result(stat) bind(c, name="end")
    call hetstage_close(stage, stat)
  end function

  integer(c_int) function put(letters, a, n, steps) result(stat) bind(c)
    character(kind=c_char), intent(in) :: letters(8)
    integer(c_int), value :: n, steps
    real(c_double), intent(in) :: a(n, n)
    character(8) :: name
    integer :: step
    name = transfer(letters, name)
    do step = 0, steps - 1
      call hetstage_put(stage, name, a, step, stat)
      if (stat /= HETSTAGE_OK) return
    end do
  end function

  integer(c_int) function get(letters, a, n, steps) result(stat) bind(c)
    character(kind=c_char), intent(in) :: letters(8)
    integer(c_int), value :: n, steps
    real(c_double), intent(inout) :: a(n, n)
    character(8) :: name
    integer :: step
    name = transfer(letters, name)
    do step = 0, steps - 1
      call hetstage_get(stage, name, a, step, stat)
      if (stat /= HETSTAGE_OK) return
    end do
  end function

  integer(c_int) function follow(letters, a, n, steps) result(stat) bind(c)
    character(kind=c_char), intent(in) :: letters(8)
    integer(c_int), value :: n, steps
    real(c_double), intent(inout) :: a(n, n)
    character(8) :: name
    integer :: step
    name = transfer(letters, name)
    step = -1
    do
      call hetstage_next_step(stage, name, step, stat)
      if (stat == HETSTAGE_OK) call hetstage_get(stage, name, a, step, stat)
      if (stat /= HETSTAGE_OK) exit
    end do
    stat = merge(0, 1, stat == HETSTAGE_END .and. step == steps - 1)
  end function

end module
