"""Solves the Gray-Scott equations on a periodic cube, and stages both fields in C order."""

import argparse
import time

import numpy as np
from mpi4py import MPI

import hetstage as hs

DIFFUSION_U, DIFFUSION_V = 0.14, 0.07
FEED, KILL = 0.037, 0.060
INTERIOR = np.s_[1:-1, 1:-1, 1:-1]


def initial_fields(n: int, box: tuple[slice, ...]) -> np.ndarray:
    """This box of u and v, stacked: plain u, with a few drops of v at the same places each run."""
    x, y, z = np.ogrid[box]
    drops = False
    for cx, cy, cz in np.random.default_rng(0).integers(n, size=(1 + n**3 // 20_000, 3)):
        drops = drops | ((x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2 < 25)
    return np.stack([np.where(drops, 0.5, 1.0), np.where(drops, 0.25, 0.0)])


def exchange_halos(grid: MPI.Cartcomm, fields: np.ndarray) -> None:
    """Fill the outer layer of `fields` from the six neighbours."""
    requests, arrivals = [], []
    for axis in range(3):
        planes = np.moveaxis(fields, axis + 1, 0)
        below, above = grid.Shift(axis, 1)
        for edge, target, halo, source in ((1, below, -1, above), (-2, above, 0, below)):
            tag, buffer = len(arrivals), np.empty(planes[halo].shape)
            requests.append(grid.Irecv(buffer, source, tag))
            requests.append(grid.Isend(planes[edge].copy(), target, tag))
            arrivals.append((planes[halo], buffer))
    while not MPI.Request.Testall(requests):
        time.sleep(1e-4)  # Waitall would spin, and starve the ranks that share this core.
    for plane, buffer in arrivals:
        plane[...] = buffer


def diffuse(field: np.ndarray, rate: float) -> None:
    """An explicit Euler step with the seven-point Laplacian.

    It runs over the flattened array, which NumPy does much faster than row by row. That leaves
    nonsense in the halo, but the next exchange overwrites it.
    """
    plane, row = field[0].size, field[0, 0].size
    cells = field.reshape(-1)
    inner = cells[plane:-plane]
    laplacian = -6 * inner
    for neighbour in -plane, plane, -row, row, -1, 1:
        laplacian += cells[plane + neighbour :][: inner.size]
    inner += rate * laplacian


def react(u: np.ndarray, v: np.ndarray) -> None:
    """U + 2V -> 3V, while fresh U flows in and V decays."""
    reaction = u * v * v
    u *= 1 - FEED
    u += FEED - reaction
    v *= 1 - FEED - KILL
    v += reaction


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option in "--n", "--steps", "--substeps":
        parser.add_argument(option, type=int, required=True)
    args = parser.parse_args()

    shape = (args.n,) * 3
    grid = MPI.COMM_WORLD.Create_cart(MPI.Compute_dims(MPI.COMM_WORLD.size, 3), periods=[True] * 3)
    if args.n < max(grid.dims):
        parser.error(f"a {grid.dims} grid of ranks needs n of at least {max(grid.dims)}")
    box = tuple(
        slice(args.n * index // parts, args.n * (index + 1) // parts)
        for index, parts in zip(grid.coords, grid.dims, strict=True)
    )
    fields = np.pad(initial_fields(args.n, box), [(0, 0), (1, 1), (1, 1), (1, 1)])
    u, v = fields

    with hs.connect(comm=grid) as stage:
        for number in range(args.steps):
            for _ in range(args.substeps):
                exchange_halos(grid, fields)
                diffuse(u, DIFFUSION_U)
                diffuse(v, DIFFUSION_V)
                react(u, v)
            with stage.step(number) as step:  # Readers get both fields, or neither.
                step.put("u", u[INTERIOR], box=box, shape=shape)
                step.put("v", v[INTERIOR], box=box, shape=shape)


if __name__ == "__main__":
    main()
