# A solver on a GPU, in Fortran's order, feeds a PyTorch analysis in C order. The blocks never leave
# the GPU. It needs PyTorch, and runs on the host where that finds no GPU.
# Try: hetstage run workflow.yaml --set n=512 --set gpu_memory=0, and see what the report says.
name: gpu

params:
  n: 96               # cells along the first axis; the others have half and twice as many
  steps: 10           # snapshots handed to the analysis
  substeps: 20        # solver iterations between snapshots
  gpu_memory: 4GiB
  gpus: 0             # of each task. With 0 they share this host's first; in a batch job, give 1

staging:
  gpu_memory: $gpu_memory

tasks:
  solver:
    command: python solver.py $n $steps $substeps
    gpus: $gpus
    writes: [u]
  analysis:
    command: python analysis.py
    gpus: $gpus
    reads: [u]
