# py-pde, a solver that knows nothing of hetstage, stores its fields in one growing, compressed
# dataset. An h5py analysis opens the file when it is closed. It needs `pip install py-pde`.
name: hdf5-pde

params:
  cells: 64
  file: $HETSTAGE_RUN_DIR/diffusion.h5

tasks:
  solver:
    command: python solver.py $file $cells
    writes: [$file]
  analysis:
    command: python analysis.py $file
    reads: [$file]

data:
  $file: {hdf5: memory}      # `both` also leaves the file.
