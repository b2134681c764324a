! Counts its runs in a static coarray, an allocatable one and a component.
program sample
  implicit none
  type :: bag
    integer, allocatable :: list(:)
  end type
  integer :: runs[*] = 0
  integer, allocatable :: array(:, :)[:]
  type(bag), allocatable :: b[:]

  allocate (array(50, 30)[*], source=0)
  allocate (b[*])
  if (runs == 0) allocate (b%list(5), source=0)
  runs = runs + 1
  array = array + 2
  b%list(:) = b%list + 3
  sync all
  if (this_image() == 2) print "('=', 3(1x, i0))", runs, array(50, 30), b%list(5)
end program
