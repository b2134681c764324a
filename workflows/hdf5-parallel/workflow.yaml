# The ranks of a C program write each file together, in slabs of rows, with parallel HDF5. The ranks
# of an h5py analysis read it in slabs of columns.
#
#   micromamba create -p ~/hdf5 -c conda-forge 'hdf5>=2=mpi_mpich*'
#   PATH=$PATH:~/hdf5/bin hetstage run workflow.yaml --set hdf5=$HOME/hdf5
name: hdf5-parallel

params:
  hdf5:                # The folder that has include/ and lib/ of a parallel HDF5 and its MPI.
  cells: 200
  files: 5
  solver_ranks: 3
  analysis_ranks: 2
  folder: $HETSTAGE_RUN_DIR

tasks:
  build:
    command: >
      cc solver.c -O2 -o $HETSTAGE_RUN_DIR/solver -I$hdf5/include -L$hdf5/lib -Wl,-rpath,$hdf5/lib
      -lhdf5 -lmpi -lm
  solver:
    command: $HETSTAGE_RUN_DIR/solver $folder $cells $files
    after: [build]
    ranks: $solver_ranks
    writes: [$folder/heat*.h5]
  analysis:
    command: python analysis.py $folder $files
    ranks: $analysis_ranks
    reads: [$folder/heat*.h5]

data:
  $folder/heat*.h5: {hdf5: memory}
