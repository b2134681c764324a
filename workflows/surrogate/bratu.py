"""The Bratu problem, -u'' = load exp(u) with u(0) = u(1) = 0, and the form of its surrogate."""

import numpy as np

X = np.linspace(0, 1, 101)[1:-1]
#: The surrogate is for loads up to this. Above 3.51, there is no solution.
MAX_LOAD = 3.0
FEATURES = 12


def features(loads: np.ndarray) -> np.ndarray:
    """The surrogate is `features(loads) @ weights`."""
    return np.polynomial.chebyshev.chebvander(2 * loads / MAX_LOAD - 1, FEATURES - 1)


def exact(load: float) -> np.ndarray:
    theta = 0.0
    for _ in range(200):
        theta = np.sqrt(2 * load) * np.cosh(theta / 4)
    return np.asarray(-2 * np.log(np.cosh((X - 0.5) * theta / 2) / np.cosh(theta / 4)))
