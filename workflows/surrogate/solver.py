"""One member. It solves for one load after another, and each solution is a sample."""

import sys

import numpy as np
from bratu import MAX_LOAD, X, features

import hetstage as hs

SAMPLES = 30
LAPLACIAN = np.diff(np.eye(X.size + 2), 2, axis=0)[:, 1:-1] / X[0] ** 2


def newton(load: float, u: np.ndarray) -> tuple[np.ndarray, int]:
    for iterations in range(20):
        source = load * np.exp(u)
        residual = LAPLACIAN @ u + source
        if np.abs(residual).max() < 1e-8:
            return u, iterations
        u = np.clip(u - np.linalg.solve(LAPLACIAN + np.diag(source), residual), 0, 10)
    sys.exit(f"Newton's method finds no solution for the load {load:.3f}")


def main(member: int, reckless: int) -> None:
    loads = np.random.default_rng(member).uniform(0, MAX_LOAD, SAMPLES)
    if member == reckless:
        loads[SAMPLES // 2 :] += 4
    with hs.connect() as stage:
        for step, load in enumerate(loads):
            guess = np.zeros(X.size)
            if (version := stage.latest("weights")) is not None and load <= MAX_LOAD:
                [guess] = features(load) @ stage.get("weights", version)
            u, iterations = newton(load, guess)
            sample = {
                "load": [load],
                "u": [u],
                "iterations": [iterations],
                "guessed": [guess.any()],
            }
            stage.put(f"sample{member}", sample, step)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
