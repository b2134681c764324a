# A simulation of heated rods, steered by its analysis: that turns each heater up or down until
# the rod's middle has the target temperature, and then tells the simulation to stop.
name: steering

params:
  rods: 6
  target: 1.5
  ranks: 2

tasks:
  sim:
    command: python sim.py $rods
    ranks: $ranks
    writes: [rods]
    reads:
      power: {latest: true, window: 1, ranks: [0]}    # It never waits for the analysis.
    timeout: 10min
  analysis:
    command: python analysis.py $target
    reads: [rods]
    writes: [power]
