"""Writes an array of 8 times the limit, reads it back, and prints the most memory that it added.

Usage: resident.py FILE LIMIT_BYTES MECHANISM POLICY
"""

import sys
from pathlib import Path

import numpy as np

from hetstage.storage import ummap


def status_bytes(key: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) * 1024


def main(path: str, limit: str, mechanism: str, policy: str) -> None:
    ramp = np.arange(1 << 13)
    shape = (8 * int(limit) // ramp.nbytes, ramp.size)
    assert np.array_equal(ramp + 1, 1 + ramp)  # NumPy's code and scratch are the interpreter's.
    before = status_bytes("VmRSS")
    with ummap(path, shape, ramp.dtype, limit=int(limit), policy=policy, mechanism=mechanism) as m:
        for number, row in enumerate(m.array):
            np.add(ramp, number, out=row)
        m.sync()
        for number, row in enumerate(m.array):
            assert np.array_equal(row, ramp + number)
    print(status_bytes("VmHWM") - before)


if __name__ == "__main__":
    main(*sys.argv[1:])
