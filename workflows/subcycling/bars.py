"""Two bars of length 1, each with a cold end at x = 0 and the contact at x = 1."""

import numpy as np

X, DX = np.linspace(0, 1, 21, retstep=True)
WINDOW = 0.02
CERAMIC, METAL = 0.1, 1.0  # Their conductivities.


def decay_rate() -> float:
    """Of the slowest mode: the least at which the two fluxes at the contact cancel."""
    low, high = 0.0, CERAMIC * np.pi**2
    for _ in range(60):
        rate = (low + high) / 2
        flux = sum(np.sqrt(rate * k) / np.tan(np.sqrt(rate / k)) for k in (CERAMIC, METAL))
        low, high = (rate, high) if flux > 0 else (low, rate)
    return rate


def exact(conductivity: float, time: float) -> np.ndarray:
    rate = decay_rate()
    profile = np.sin(np.sqrt(rate / conductivity) * X)
    return np.asarray(np.exp(-rate * time) * profile / profile[-1])
