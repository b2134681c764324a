"""Solves Laplace's equation with linear elements, refining the mesh in each step. Usage: STEPS

The ranks share out the assembly by squares of the domain. A rank may have several squares, and the
last has none, as happens when a mesh is too coarse for its ranks.
"""

import sys

import numpy as np
import skfem
from corner import exact
from mpi4py import MPI
from skfem.helpers import dot, grad
from skfem.models import laplace

import hetstage as hs

comm, element = MPI.COMM_WORLD, skfem.ElementTriP1()


def own_squares(mesh):
    """The triangles of each square that this rank has."""
    x, y = mesh.p[:, mesh.t].mean(axis=1)
    square = (x > 0) + 2 * (y > 0)
    owners = max(comm.size - 1, 1)
    return [np.flatnonzero(square == k) for k in range(3) if k % owners == comm.rank]


def solve(mesh, squares):
    parts = [laplace.assemble(skfem.Basis(mesh, element, elements=own)) for own in squares]
    stiffness = comm.allreduce(sum(parts))
    return skfem.solve(*skfem.condense(stiffness, x=exact(mesh.p), D=mesh.boundary_nodes()))


@skfem.Functional
def squared_jump(w):
    return w.h * dot(grad(w.left) - grad(w.right), w.n) ** 2


def refined(mesh, u):
    """Splits the triangles across whose edges the flux jumps most."""
    sides = [skfem.InteriorFacetBasis(mesh, element, side=side) for side in (0, 1)]
    left, right = (side.interpolate(u) for side in sides)
    jumps = np.zeros(mesh.nfacets)
    jumps[sides[0].find] = squared_jump.elemental(sides[0], left=left, right=right)
    return mesh.refined(skfem.adaptive_theta(jumps[mesh.t2f].sum(axis=0), theta=0.3))


mesh = skfem.MeshTri.init_lshaped().refined(2)
with hs.connect(comm=comm) as stage:
    for number in range(int(sys.argv[1])):
        squares = own_squares(mesh)
        u = solve(mesh, squares)
        with stage.step(number) as step:
            for own in squares:
                nodes, cells = np.unique(mesh.t[:, own].T, return_inverse=True)
                step.put_block("points", mesh.p[:, nodes].T)
                step.put_block("cells", cells.reshape(-1, 3), attrs={"cell_type": "triangle"})
                step.put_block("u", u[nodes])
        mesh = refined(mesh, u)
