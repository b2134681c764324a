# A histogram of each step of a field, by MapReduce, while the simulation goes on.
name: histogram

params:
  n: 128
  steps: 6
  bins: 40

tasks:
  walk:
    command: python walk.py $n $steps
    ranks: 2
    writes: [displacement]
  histogram:
    command: python histogram.py $bins
    ranks: 2
    reads: [displacement]
