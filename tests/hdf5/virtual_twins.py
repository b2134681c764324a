"""Random virtual datasets over staged files and over ordinary ones, which must read the same.

Usage: virtual_twins.py FIRST_SEED COUNT, with `*.h5` staged.
"""

import sys

import h5py
import numpy as np

SHAPE = (8, 12)


def strided(random, counts):
    steps = [random.integers(1, n // count + 1) for n, count in zip(SHAPE, counts, strict=True)]
    return tuple(
        slice(
            start := random.integers(n - (count - 1) * step), start + (count - 1) * step + 1, step
        )
        for n, count, step in zip(SHAPE, counts, steps, strict=True)
    )


def play(seed, ending):
    """Each file has an array and a virtual dataset over earlier ones. Returns all that was read."""
    random, sources, results = np.random.default_rng(seed), [], []
    for number in range(3):
        path = f"{seed}-{number}{ending}"
        layout = h5py.VirtualLayout(SHAPE, "f8")
        sources.append((path, "u"))
        for rows in (np.s_[0:3], np.s_[4:7]):
            file, name = sources[random.integers(len(sources))]
            source = h5py.VirtualSource("." if file == path else file, name, SHAPE)
            counts = (3, random.integers(1, 12))
            layout[rows, strided(random, counts)[1]] = source[strided(random, counts)]
        with h5py.File(path, "w") as file:
            file.create_dataset("u", SHAPE, "i4", fillvalue=7)[1:] = random.integers(
                99, size=(7, 12)
            )
            file.create_virtual_dataset("v", layout, fillvalue=-number)
        sources.append((path, "v"))
        with h5py.File(path) as file:
            results += [file["v"][strided(random, random.integers(1, SHAPE))] for _ in range(4)]
    return results


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        for staged, plain in zip(play(seed, ".h5"), play(seed, ".plain"), strict=True):
            assert np.array_equal(staged, plain), (seed, staged, plain)
