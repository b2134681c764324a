# Charged particles in a magnetic mirror, with checkpoints in a storage window and, to compare, by
# MPI-IO. The first attempt is killed in the middle of a checkpoint; the second goes on from the
# one before, and must end where an unbroken run does.
name: particles

params:
  ranks: 2
  particles: 20000     # of each rank
  steps: 60
  every: 10            # steps between checkpoints
  killed_at: 40

tasks:
  push:
    command: python push.py $HETSTAGE_RUN_DIR $particles $steps $every $killed_at
    ranks: $ranks
    restarts: 1
    windows: true
