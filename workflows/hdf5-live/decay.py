"""Gets the newest frame of each flush, and compares its peak with the exact exp(-t)."""

import sys

import numpy as np

import hetstage as hs

errors = []
with hs.connect() as stage:
    for step in stage.steps(["ring.h5/temperature", "ring.h5/time"]):
        frame = stage.get("ring.h5/temperature", step, box=np.s_[-1])
        time = stage.get("ring.h5/time", step, box=np.s_[-1])
        errors.append(abs(frame.max() - np.exp(-time)))

print(f"{len(errors)} flushes, off by at most {max(errors):.1e}")
if max(errors) > 0.01:
    sys.exit("the ring is not resolved. Use more cells")
