# A solver keeps one file open, appends a frame to it, and flushes. A plain h5py program follows it
# with SWMR, and a hetstage program gets each flush as a step. Nothing goes to disk.
name: hdf5-live

params:
  cells: 128
  frames: 40

tasks:
  solver:
    command: python solver.py ring.h5 $cells $frames
    writes: [ring.h5]
  monitor:
    command: python monitor.py ring.h5
    reads: [ring.h5]
  decay:
    command: python decay.py
    reads: [ring.h5/temperature, ring.h5/time]

data:
  ring.h5: {hdf5: memory}
