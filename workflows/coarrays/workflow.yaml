# A Coarray Fortran program is killed twice, goes on from its persistent coarrays each time, and
# reaches the very bytes of an unbroken run.
# It needs OpenCoarrays for Open MPI: on Debian, libcoarrays-openmpi-dev.
name: coarrays

params:
  n: 120
  steps: 100
  lifetime: 40         # the steps after which an image dies
  images: 3

tasks:
  build:
    command: caf.openmpi -O2 membrane.f90 -o $HETSTAGE_RUN_DIR/membrane
  unbroken:
    command: $HETSTAGE_RUN_DIR/membrane $n $steps $HETSTAGE_RUN_DIR/unbroken.bin
    after: [build]
    ranks: $images
  killed:
    command: $HETSTAGE_RUN_DIR/membrane $n $steps $HETSTAGE_RUN_DIR/killed.bin $lifetime
    after: [unbroken]
    ranks: $images
    coarrays: true
    restarts: 5
  compare:
    command: cmp $HETSTAGE_RUN_DIR/unbroken.bin $HETSTAGE_RUN_DIR/killed.bin
    after: [killed]
