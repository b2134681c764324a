! Each run lengthens the components of a static coarray. Image 1 shows those of image 2.
program bags
  implicit none
  type :: bag
    integer, allocatable :: list(:)
  end type
  type(bag) :: first[*], second[*], third[*]
  integer, allocatable :: lists(:)

  call lengthen(first, 1)
  call lengthen(second, 2)
  call lengthen(third, 3)
  sync all
  allocate (lists(3))
  lists(1) = first[2]%list(1)
  lists(2) = second[2]%list(1)
  lists(3) = third[2]%list(1)
  if (this_image() == 1) print "('=', 3(1x, i0))", lists

contains

  subroutine lengthen(it, by)
    type(bag) :: it[*]
    integer, intent(in) :: by
    integer :: length

    length = by
    if (allocated(it%list)) then
      length = length + size(it%list)
      deallocate (it%list)
    end if
    allocate (it%list(length), source=length)
  end subroutine

end program
