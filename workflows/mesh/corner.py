"""A harmonic function on the L-shaped domain, whose gradient is infinite at the inner corner."""

import numpy as np


def _polar(x):
    """The domain lacks the first quadrant, so angles count from the positive y-axis."""
    return np.hypot(*x), (np.arctan2(x[1], x[0]) - np.pi / 4) % (2 * np.pi) - np.pi / 4


def exact(x):
    radius, angle = _polar(x)
    return radius ** (2 / 3) * np.sin(2 * angle / 3)


def exact_gradient(x):
    radius, angle = _polar(x)
    return -2 / 3 * radius ** (-1 / 3) * np.array([np.cos(angle / 3), np.sin(angle / 3)])
