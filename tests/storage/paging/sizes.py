import mmap
import time

import numpy as np

PAGE = mmap.PAGESIZE


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(1, 256, size, "u1")


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
