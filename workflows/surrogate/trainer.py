"""Fits the surrogate to the samples as they come, and hands each new version to the solvers."""

import os
from pathlib import Path

import numpy as np
from bratu import FEATURES, MAX_LOAD, X, exact, features

import hetstage as hs


def main() -> None:
    # Least squares by normal equations, which need no sample twice.
    gram, moments = np.zeros((FEATURES, FEATURES)), np.zeros((FEATURES, X.size))
    iterations: dict[bool, list[int]] = {False: [], True: []}  # By whether there was a guess.
    with hs.connect() as stage:
        for version, batch in enumerate(stage.arrivals("sample*", batch=8)):
            samples = np.concatenate([stage.get(name, step) for name, step in batch])
            inputs = features(samples["load"])
            gram += inputs.T @ inputs
            moments += inputs.T @ samples["u"]
            for sample in samples:
                iterations[bool(sample["guessed"])].append(sample["iterations"])
            if (count := sum(map(len, iterations.values()))) >= 3 * FEATURES:
                stage.put("weights", weights := np.linalg.solve(gram, moments), version)

    path = Path(os.environ["HETSTAGE_RUN_DIR"], "weights.npy")
    np.save(path, weights)
    loads = np.linspace(0, MAX_LOAD, 50)
    error = np.abs(features(loads) @ weights - [exact(load) for load in loads]).max()
    cold, warm = np.mean(iterations[False]), np.mean(iterations[True])
    print(f"Newton's method took {cold:.1f} iterations from zero, and {warm:.1f} from a guess")
    assert error < 1e-3 and warm < cold, error
    print(
        f"from {count} samples, the surrogate is within {error:.0e} of the exact solution: {path}"
    )


if __name__ == "__main__":
    main()
