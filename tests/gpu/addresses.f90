! Gets a box of "cube" to a GPU, and puts it back from there.
program addresses
  use, intrinsic :: iso_c_binding
  use hetstage
  implicit none
  interface
    integer(c_int) function initialize(flags) bind(c, name="cuInit")
      import
      integer(c_int), value :: flags
    end function
    integer(c_int) function retain(context, device) bind(c, name="cuDevicePrimaryCtxRetain")
      import
      type(c_ptr) :: context
      integer(c_int), value :: device
    end function
    integer(c_int) function push(context) bind(c, name="cuCtxPushCurrent_v2")
      import
      type(c_ptr), value :: context
    end function
    integer(c_int) function reserve(address, bytes) bind(c, name="cuMemAlloc_v2")
      import
      type(c_ptr) :: address
      integer(c_size_t), value :: bytes
    end function
  end interface
  type(hetstage_stage) :: stage
  type(c_ptr) :: context, address
  real(c_double), pointer :: on_device(:, :, :), viewed(:, :, :), block(:, :, :)
  type(hetstage_lease) :: view, reservation
  integer :: stat

  if (initialize(0) /= 0) error stop
  if (retain(context, 0) /= 0) error stop
  if (push(context) /= 0) error stop
  if (reserve(address, 8_c_size_t * 20 * 50 * 70) /= 0) error stop

  call hetstage_connect(stage, stat); call check
  call hetstage_get(stage, "cube", hetstage_array("f8", address, [20, 50, 70]), 0, stat, start=[6, 1, 1])
  call check
  call c_f_pointer(address, on_device, [20, 50, 70])
  call hetstage_put(stage, "section", on_device(2:19, ::2, :), 0, stat); call check
  call hetstage_reserve(stage, "reserved", block, [30, 50, 70], 0, reservation, stat, device=0)
  call check
  call hetstage_get(stage, "cube", block, 0, stat); call check
  call hetstage_commit_and_free(reservation, stat); call check
  call hetstage_view(stage, "reserved", viewed, 0, view, stat, device=0); call check
  call hetstage_put(stage, "viewed", viewed(:, 3:, :), 0, stat); call check
  call hetstage_free(view)
  call hetstage_close(stage, stat); call check
contains
  subroutine check
    if (stat < 0) error stop hetstage_last_error()
  end subroutine
end program
