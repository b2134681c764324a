# A fine and a coarse plasma code take turns, each time as new MPI jobs. Particles go both ways
# and the electric field one way, and all stay in memory while no program runs.
# The pattern is from "Persistent Data Staging Services for Data Intensive In-situ Scientific
# Workflows". Try: hetstage run workflow.yaml --set iterations=5 --set particles=1000000
name: fusion

params:
  particles: 65536
  iterations: 3
  fine_ranks: 4
  coarse_ranks: 2

tasks:
  fine:
    command: python fine.py $iteration $particles
    ranks: $fine_ranks
    writes: [fine_particles, field]
    reads:
      coarse_particles: {window: 1}     # A get lets go of the iterations before.
  coarse:
    command: python coarse.py $iteration
    ranks: $coarse_ranks
    writes: [coarse_particles]
    reads:
      fine_particles: {window: 1}
      field: {every: 2, queue: 32, window: 32}  # Half of an iteration's 64 steps are enough for it.

loops:
  coupling: {tasks: [fine, coarse], count: $iterations}

data:
  coarse_particles: {archive: particles.h5}
