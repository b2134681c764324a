# A 3-D reaction-diffusion simulation, analysed and drawn while it runs.
# Try: hetstage run workflow.yaml --set n=96 --set sim_ranks=8
name: gray-scott

params:
  n: 64               # cells along each axis
  steps: 10           # snapshots handed to the analysis
  substeps: 100       # solver iterations between snapshots
  sim_ranks: 4
  analysis_ranks: 2

tasks:
  sim:
    command: python sim.py --n $n --steps $steps --substeps $substeps
    ranks: $sim_ranks
    writes: [u, v]
  analysis:
    command: python analysis.py
    ranks: $analysis_ranks
    reads: [u, v]

data:
  u: {archive: u.vtkhdf}   # for ParaView
  v: {archive: v.h5}
