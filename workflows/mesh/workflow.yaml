# Adaptive finite elements on an L-shaped domain. It needs scikit-fem: pip install scikit-fem
# Open the run's mesh.vtkhdf in ParaView to watch the mesh refine towards the corner.
name: mesh

params:
  steps: 20

tasks:
  solver:
    command: python solver.py $steps
    ranks: 3
    writes: [points, cells, u]
  analysis:
    command: python analysis.py
    reads: [points, cells, u]
    writes: [error]

data:
  points: {archive: {path: mesh.vtkhdf, mesh: points}}
  cells: {archive: {path: mesh.vtkhdf, mesh: cells}}
  u: {archive: {path: mesh.vtkhdf, mesh: point_data}}
  error: {archive: {path: mesh.vtkhdf, mesh: cell_data}}
