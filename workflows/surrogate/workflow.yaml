# An ensemble trains a surrogate while it runs. Each member solves the Bratu problem for random
# loads, and starts Newton's method from the newest surrogate's guess, so later members need fewer
# iterations. One member tries loads for which there is no solution, and fails.
# Try: hetstage run workflow.yaml --set members=200
name: surrogate

params:
  members: 12
  reckless: 4                   # The member that fails.

tasks:
  solver:
    command: python solver.py $copy $reckless
    copies: $members
    at_once: 2
    max_failures: 1
    writes: [sample$copy]
    reads:
      weights: {latest: true, window: 1}    # It never waits for the trainer.
  trainer:
    command: python trainer.py
    reads: [sample$copy]
    writes: [weights]
