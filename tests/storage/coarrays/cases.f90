! Small coarray programs, chosen by the first argument. The second is a number for the case.
! Image 1 prints what the tests look at in lines that start with "=".
module cases
  use iso_fortran_env, only: event_type, int64, lock_type, output_unit
  implicit none
  integer :: runs[*] = 0
  integer :: bare[*]
  integer :: me, n

contains

  ! Each image's value.
  subroutine show(value)
    integer, intent(in) :: value
    integer :: values(num_images())

    values = 0
    values(me) = value
    call co_sum(values)
    if (me == 1) print "('=', *(1x, i0))", values
    flush (output_unit)
  end subroutine

  ! Once all images have got here. It is no image control statement.
  subroutine crash()
    call show(-1)
    fail image
  end subroutine

  subroutine counts()
    integer, allocatable, save :: a(:)[:], scalar[:]

    allocate (a(n)[*], source=100 * me)
    allocate (scalar[*], source=7)
    runs = runs + 1
    a = a + 1
    scalar = scalar + me
    call show(runs)
    call show(a(n))
    call show(scalar)
  end subroutine

  subroutine hurries()
    do
      runs = runs + 1
      sync all
    end do
  end subroutine

  subroutine shaped()
    integer, allocatable :: a(:, :)[:]

    allocate (a(n, 12 / n)[*], source=1)
    sync all
  end subroutine

  ! The barriers of allocate and deallocate are no checkpoints.
  subroutine implied()
    integer, allocatable :: a(:)[:], b(:)[:]

    call show(runs)
    runs = runs + 1
    sync all
    runs = 1000
    allocate (a(10)[*], b(10)[*])
    deallocate (b)
    deallocate (a)
    call crash()
  end subroutine

  subroutine cleared()
    integer, allocatable :: a(:)[:], b(:)[:]

    allocate (a(10)[*], b(10)[*], source=0)
    runs = runs + 1
    a = a + 1
    b = b + 2
    sync all
    call show(runs * 100 + a(1) * 10 + b(1))
    deallocate (a)
    sync all
    deallocate (b)
  end subroutine

  ! Arrays of one size: one for the set-up of a first run, one for each step, and the state.
  subroutine temporaries()
    integer, allocatable :: setup(:)[:], state(:)[:], work(:)[:]
    integer :: i

    if (runs == 0) then
      allocate (setup(10)[*], source=-5)
      sync all
      deallocate (setup)
    end if
    allocate (state(10)[*], source=0)
    do i = 1, 3
      allocate (work(10)[*], source=1)
      work = work + 1
      sync all
      state = state + work
      deallocate (work)
      runs = runs + 1
      sync all
    end do
    call show(state(10))
  end subroutine

  subroutine swapped()
    integer, allocatable, save :: a(:)[:], b(:)[:], spare(:)[:]

    allocate (a(10)[*], source=1)
    allocate (b(10)[*], source=2)
    call show(a(1) * 10 + b(1))
    call move_alloc(a, spare)
    call move_alloc(b, a)
    call move_alloc(spare, b)
    sync all
    call crash()
  end subroutine

  subroutine grown()
    integer, allocatable, save :: a(:)[:], larger(:)[:]

    allocate (a(1000 * (runs + 1))[*], source=1)
    allocate (larger(size(a) + 1000)[*], source=1)
    larger(:size(a)) = a + 1
    call move_alloc(larger, a)
    runs = runs + 1
    sync all
    call show(sum(a))
  end subroutine

  ! OpenCoarrays forgets a's window as it frees b's.
  subroutine forgotten()
    integer, allocatable, save :: a(:)[:], b(:)[:], c(:)[:]

    allocate (a(10)[*], b(10)[*], c(10)[*], source=0)
    deallocate (b)
    deallocate (a)
    c = c + 1
    sync all
    call show(c(1))
    call crash()
  end subroutine

  subroutine held()
    type(lock_type), save :: door[*]
    type(event_type), save :: bell[*]
    logical :: got
    integer :: posts, i

    got = .false.
    if (me == 2) lock (door[1], acquired_lock=got)
    call show(merge(1, 0, got))
    call event_query(bell, posts)
    call show(posts)
    event post (bell[1])
    do i = 1, 2
      critical
        if (i == 2) call kill(getpid(), 9)
        runs[1] = runs[1] + 1
      end critical
      sync all
      call show(runs)
      call show(-1)
    end do
  end subroutine

  ! n = 0: each image names all; 1: only its partner; 2: all and itself; 3: 1 and 4 miss each other.
  subroutine paired()
    integer :: partner, before, i

    partner = ieor(me - 1, 1) + 1
    before = bare
    call show(merge(before, 0, before > 7000 .and. before < 7100))
    bare[partner] = 7000 + me
    if (n == 0) then
      sync images (*)
    else if (n == 1) then
      sync images (partner)
    else if (n == 2) then
      sync images ([(i, i=1, num_images())])
    else if (me == 1 .or. me == 4) then
      sync images ([me, 2, 3])
    else
      sync images (*)
    end if
    call crash()
  end subroutine

  ! All name all, but not in the same statement: there is no moment at which all meet.
  subroutine staggered()
    call show(runs)
    runs = runs + 1
    if (me == 3) sync images (2)
    sync images (*)
    if (me == 2) sync images (3)
    call crash()
  end subroutine

  subroutine pairs_only()
    integer :: i

    do i = 1, n
      if (me <= 2) sync images (3 - me)
    end do
  end subroutine

  subroutine components()
    type :: leaf
      integer, allocatable :: values(:)
    end type
    type :: tree
      integer :: label = 3
      integer, allocatable :: list(:), never(:)
      type(leaf), allocatable :: branch
    end type
    type(tree), allocatable, save :: t[:]
    integer, allocatable :: list(:)
    integer :: next, last

    allocate (t[*])
    next = mod(me, num_images()) + 1
    if (runs == 0) then
      allocate (t%list(me), source=me)
      allocate (t%branch)
      allocate (t%branch%values(3), source=10 * me)
    end if
    sync all
    last = t[next]%list(next)
    call show(last)
    call show(sum(t%list) + 1000 * t%label + merge(99999, 0, allocated(t%never)))
    call show(sum(t%branch%values))
    list = [t%list, 1]
    deallocate (t%list)
    allocate (t%list(size(list)), source=list + 1)
    t%branch%values(:) = t%branch%values + 1
    t%label = t%label + 1
    runs = runs + 1
    sync all
    if (n == 1) call crash()
  end subroutine

  subroutine assigned()
    type :: bag
      integer, allocatable :: list(:)
    end type
    type(bag), allocatable, save :: b[:]

    allocate (b[*])
    b%list = [1, 2, 3]
    sync all
  end subroutine

  subroutine teams()
    use iso_fortran_env, only: team_type
    type(team_type) :: own
    integer :: i

    call show(runs)
    runs = runs + 1
    sync all
    form team (me, own)
    change team (own)
      runs = 1000
      do i = 1, me
        sync all
      end do
    end team
    call crash()
  end subroutine

  ! Changes one segment of a 4 MiB coarray at a time, and shows the bytes that image 1 then wrote.
  subroutine sparse()
    integer, allocatable :: a(:)[:]
    integer(int64) :: before
    integer :: i

    allocate (a(2**20)[*], source=0)
    do i = 1, 5
      if (i < 5) a(1 + i * 2**17) = i
      before = written()
      sync all
      call show(int(written() - before))
    end do
  end subroutine

  integer(int64) function written()
    character(16) :: word
    integer :: unit

    open (newunit=unit, file="/proc/thread-self/io", action="read")
    read (unit, *) word, written
    read (unit, *) word, written
    close (unit)
  end function

  subroutine waits()
    sync all
    call show(0)
    if (me == 1) read (*, *)
  end subroutine

  ! A chain, in which an image's first statement meets its neighbour's second. Then two images
  ! synchronize while the others are in an allocate, a sync all, or at the end.
  subroutine unpaired()
    integer, allocatable :: a(:)[:]

    call show(runs)
    runs = runs + 1
    if (me > 1) sync images (me - 1)
    if (me < num_images()) sync images (me + 1)
    if (n == 1) call crash()
    sync all
    call pairs_only()
    allocate (a(10)[*])
    call pairs_only()
    deallocate (a)
    call pairs_only()
  end subroutine

  ! Its last checkpoint has a coarray that only a step allocates.
  subroutine buffered()
    integer, allocatable :: buffer(:)[:]

    do while (runs < n)
      allocate (buffer(10)[*], source=0)
      runs = runs + 1
      sync all
      deallocate (buffer)
    end do
    call show(runs)
  end subroutine

  ! Takes n steps. The state at each is known, and is checked as the run starts.
  subroutine marches(in_a_ring)
    logical, intent(in) :: in_a_ring
    integer, allocatable :: own(:)[:], given(:, :)[:]
    integer :: i, next, previous

    next = mod(me, num_images()) + 1
    previous = modulo(me - 2, num_images()) + 1
    allocate (own(20000)[*], source=me)
    allocate (given(3000, 0:1)[*], source=0)
    call show(runs)
    ! A step changes a seventh of own, so most segments of a copy are from earlier ones.
    call show(count(own /= [(me + (runs + 6 - (i - 1) / 2858) / 7, i=1, size(own))]) + &
              count(given(:, mod(runs, 2)) /= runs * previous))
    do while (runs < n)
      i = mod(runs, 7) * 2858
      own(i + 1:min(i + 2858, size(own))) = own(i + 1:min(i + 2858, size(own))) + 1
      runs = runs + 1
      given(:, mod(runs, 2))[next] = runs * me
      if (in_a_ring) then
        sync images ([previous, next])
      else
        sync all
      end if
      if (me == 1) print "('passed ', i0)", runs
      flush (output_unit)
    end do
  end subroutine

end module

program main
  use cases
  character(32) :: name, word

  me = this_image()
  call get_command_argument(1, name)
  call get_command_argument(2, word)
  n = 10
  if (word /= "") read (word, *) n
  select case (name)
  case ("counts"); call counts()
  case ("hurries"); call hurries()
  case ("shaped"); call shaped()
  case ("implied"); call implied()
  case ("cleared"); call cleared()
  case ("temporaries"); call temporaries()
  case ("swapped"); call swapped()
  case ("grown"); call grown()
  case ("forgotten"); call forgotten()
  case ("held"); call held()
  case ("paired"); call paired()
  case ("staggered"); call staggered()
  case ("pairs_only"); call pairs_only()
  case ("components"); call components()
  case ("assigned"); call assigned()
  case ("teams"); call teams()
  case ("sparse"); call sparse()
  case ("waits"); call waits()
  case ("unpaired"); call unpaired()
  case ("buffered"); call buffered()
  case ("marches"); call marches(in_a_ring=.false.)
  case ("ring"); call marches(in_a_ring=.true.)
  case ("adds")
    runs = runs + 1
    sync all
    call show(runs)
    if (n == 1) call crash()
  case default
    error stop "no such case"
  end select
end program
