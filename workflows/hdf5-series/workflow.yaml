# A wave solver writes a plot file every few steps, and an analysis reads them while it runs. Both
# are plain h5py programs. No more than `queue` files wait, and none is left on disk.
name: hdf5-series

params:
  cells: 256
  files: 20
  folder: $HETSTAGE_RUN_DIR

tasks:
  solver:
    command: python solver.py $folder $cells $files
    writes: [$folder/plt*.h5]
  analysis:
    command: python analysis.py $folder
    reads: [$folder/plt*.h5]

data:
  $folder/plt*.h5: {hdf5: memory, queue: 2}
