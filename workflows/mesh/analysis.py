"""Measures the error of each step's gradient, block by block, and checks how fast it falls.

With N triangles, even refinement reaches only N^(-1/3) at this corner. Adaptive refinement must
reach N^(-1/2), the best that linear elements can do.
"""

import numpy as np
from corner import exact_gradient

import hetstage as hs

#: Gauss points of a triangle, of equal weights, in barycentric coordinates.
GAUSS = np.full((3, 3), 1 / 6) + np.eye(3) / 2


def areas_and_errors(points, cells, u):
    """For each triangle; its error is the L2 norm of the gradient's."""
    corners = points[cells]
    edges, rises = corners[:, 1:] - corners[:, :1], u[cells[:, 1:]] - u[cells[:, :1]]
    areas = np.abs(np.linalg.det(edges)) / 2
    gradients = np.linalg.solve(edges, rises[..., np.newaxis])
    wrong = gradients - exact_gradient((GAUSS @ corners).T).transpose(2, 0, 1)
    return areas, np.sqrt(areas * (wrong**2).sum(axis=1).mean(axis=1))


history = []
with hs.connect() as stage:
    for number in stage.steps(["points", "cells", "u"]):
        area, squared, blocks = 0, 0, stage.blocks("cells", number)
        with stage.step(number) as step:
            for block in blocks:
                parts = (stage.get(name, number, block=block) for name in ("points", "cells", "u"))
                areas, errors = areas_and_errors(*parts)
                step.put_block("error", errors)
                area, squared = area + areas.sum(), squared + (errors**2).sum()
        assert np.isclose(area, 3), "the blocks do not cover the domain"
        history.append((count := sum(block.shape[0] for block in blocks), error := squared**0.5))
        ranks = [block.rank for block in blocks]
        print(f"step {number}: {count} triangles from the ranks {ranks}, error {error:.5f}")

if len(history) >= 8:
    rate = -np.polyfit(*np.log(history[len(history) // 2 :]).T, 1)[0]
    print(f"the error falls as N^-{rate:.2f}")
    assert 0.45 < rate < 0.7
