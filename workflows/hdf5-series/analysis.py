"""Follows the wave's amplitude from file to file, and compares it with the exact cos(5 t)."""

import itertools
import sys

import h5py
import numpy as np

errors = []
for number in itertools.count():
    try:
        file = h5py.File(f"{sys.argv[1]}/plt{number:04}.h5")
    except FileNotFoundError:
        break
    with file:
        height, time = file["height"][:], file.attrs["time"]
    x = np.linspace(0, 2 * np.pi, len(height), endpoint=False)
    amplitude = 4 * np.mean(height * np.outer(np.sin(3 * x), np.sin(4 * x)))
    errors.append(abs(amplitude - np.cos(5 * time)))
    print(f"t = {time:.3f}: amplitude {amplitude:+.4f}")

print(f"{len(errors)} files, off by at most {max(errors):.1e}")
if max(errors) > 0.01:
    sys.exit("the wave is not resolved. Use more cells")
