"""Histograms each step where its blocks are, and checks the law of diffusion: after t steps the
displacements are normal, with variance t. Usage: histogram.py BINS
"""

import math
import os
import sys
from pathlib import Path

import numpy as np

import hetstage as hs
from hetstage import mapreduce

comm = mapreduce.world()
width = 20 / int(sys.argv[1])  # From -10 to 10. There are more bins if a walker goes further.


def bins_of(block):
    return np.floor(block / width).astype(int), 1


def check(step, bins, counts, walkers):
    assert counts.sum() == walkers
    expected = [(1 + math.erf((b + 1) * width / math.sqrt(2 * (step + 1)))) / 2 for b in bins]
    distance = np.abs(counts.cumsum() / walkers - expected).max()
    print(f"step {step}: {len(bins)} bins, at most {distance:.2%} from the normal distribution")
    assert distance < 3 / math.sqrt(walkers)  # Kolmogorov's test.


with hs.connect(comm=comm) as stage:
    for step in stage.steps("displacement"):
        field = mapreduce.Staged(stage, "displacement", step)
        histogram = mapreduce.run(field, bins_of, "sum", keys=int, batch=True)
        if histogram is not None:
            check(step, *histogram.arrays(), math.prod(stage.info("displacement", step).shape))
            histogram.write(Path(os.environ["HETSTAGE_RUN_DIR"], f"histogram-{step}.tsv"))
