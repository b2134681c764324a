# A distributed hash table that outlives its jobs. Two jobs, one after the other, count the k-mers
# of half a genome each into one table, whose window is a file. It needs mpicc.
# That of MPICH fails if its own path has a space: put it on PATH through a link to its prefix.
name: hash-table

params:
  ranks: 2
  bases: 40000

tasks:
  prepare:
    command: python genome.py make $HETSTAGE_RUN_DIR $bases
  build:
    command: mpicc -O2 count.c -o $HETSTAGE_RUN_DIR/count
  first:
    command: $HETSTAGE_RUN_DIR/count first.txt table.bin $bases
    cwd: $HETSTAGE_RUN_DIR
    after: [prepare, build]
    ranks: $ranks
    windows: true               # Without this the hints are ignored, and the table is lost.
  second:
    command: $HETSTAGE_RUN_DIR/count second.txt table.bin $bases
    cwd: $HETSTAGE_RUN_DIR
    after: [first]
    ranks: $ranks
    windows: true
  check:
    command: python genome.py check $HETSTAGE_RUN_DIR
    after: [second]
