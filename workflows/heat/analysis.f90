! How much heat crosses each cell. The ranks cut the plate into tiles of their own, and get each with
! a halo, in Fortran's order.
program analysis
  use, intrinsic :: iso_fortran_env, only: error_unit, real64
  use hetstage
  implicit none
  type(hetstage_stage) :: stage
  type(hetstage_step_info) :: info
  type(hetstage_lease) :: lease
  real(real64), allocatable :: u(:, :)
  real(real64), pointer :: flux(:, :)
  integer :: stat, step, start(2), count(2), n, m

  call hetstage_connect(stage, stat); call check
  step = -1
  do
    call hetstage_next_step(stage, "u", step, stat); call check
    if (stat == HETSTAGE_END) exit
    if (.not. allocated(u)) then
      call hetstage_info(stage, "u", step, info, stat); call check
      call hetstage_decompose(info%shape, setting("HETSTAGE_RANKS"), setting("HETSTAGE_RANK"), &
                              start, count, stat); call check
      n = count(1); m = count(2)
      allocate(u(0:n + 1, 0:m + 1), source=0.0_real64)  ! Ghost cells beyond the edges stay 0.
    end if
    call hetstage_get(stage, "u", u, step, stat, start=start, halo=[1, 1]); call check

    call hetstage_reserve(stage, "flux", flux, count, step, lease, stat, start=start, &
                          global_shape=info%shape); call check
    flux = abs(u(2:, 1:m) - u(:n - 1, 1:m)) + abs(u(1:n, 2:) - u(1:n, :m - 1))
    call hetstage_commit(lease, stat); call check
    call hetstage_free(lease)
  end do
  call hetstage_close(stage, stat); call check

contains

  subroutine check
    if (stat >= 0) return
    write (error_unit, "(a)") hetstage_last_error()
    stop 1
  end subroutine

  integer function setting(name)
    character(*), intent(in) :: name
    character(20) :: text
    call get_environment_variable(name, text)
    read (text, *) setting
  end function

end program
