# Three languages, built by a task of the run: a Kokkos solver, a Fortran analysis and a Python plot.
# It needs CMake, Kokkos, a Fortran compiler and Matplotlib.
# On a GPU: Kokkos_ROOT=/your/cuda/kokkos hetstage run workflow.yaml --set gpus=1 --set solver_ranks=1
name: heat

params:
  rows: 200
  columns: 301
  steps: 12            # snapshots
  sweeps: 40           # solver iterations between snapshots
  solver_ranks: 2
  analysis_ranks: 3
  gpus: 0              # of each solver rank
  build_type: Release

tasks:
  build:
    command: sh build.sh -DCMAKE_BUILD_TYPE=$build_type
  solver:
    command: $HETSTAGE_RUN_DIR/build/solver $rows $columns $steps $sweeps
    after: [build]
    ranks: $solver_ranks
    gpus: $gpus
    writes: [u]
    reads: {u: {window: 1}}      # for its ghost rows
  analysis:
    command: $HETSTAGE_RUN_DIR/build/analysis
    after: [build]
    ranks: $analysis_ranks
    reads: [u]
    writes: [flux]
  plot:
    command: python plot.py
    after: [build]
    reads: [u, flux]
