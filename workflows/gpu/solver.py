"""Diffusion in a periodic box. The first axis is the fastest, as in Fortran and Kokkos on a GPU."""

import math
import sys

import torch

import hetstage as hs

RATE = 0.15  # The diffusivity times the time step, in cells. Above 1/6 the scheme is unstable.
#: The initial state: the amplitude of each wave, by its periods along the three axes.
WAVES = {(1, 2, 3): 1.0, (4, 1, 9): 2.0}


def initial_state(shape: tuple[int, int, int], device: str) -> torch.Tensor:
    u = torch.zeros(shape[::-1], device=device).permute(2, 1, 0)
    axes = [torch.arange(n, device=device) * (2 * math.pi / n) for n in shape]
    x, y, z = torch.meshgrid(*axes, indexing="ij")
    for (i, j, k), amplitude in WAVES.items():
        u += amplitude * torch.cos(i * x + j * y + k * z)
    return u


def advance(u: torch.Tensor) -> None:
    neighbors = sum(u.roll(shift, axis) for shift in (-1, 1) for axis in range(3))
    u += RATE * (neighbors - 6 * u)


def main() -> None:
    n, steps, substeps = map(int, sys.argv[1:])
    u = initial_state((n, n // 2, 2 * n), "cuda" if torch.cuda.is_available() else "cpu")
    with hs.connect() as stage:
        for step in range(steps):
            stage.put("u", u, step)  # It follows the kernels that are queued.
            for _ in range(substeps):
                advance(u)


if __name__ == "__main__":
    main()
