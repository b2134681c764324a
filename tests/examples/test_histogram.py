from collections import Counter

import numpy as np


def test_each_steps_histogram_is_that_of_the_walk(run_example):
    folder, _ = run_example("histogram", n=32, steps=2, bins=40)
    randoms, field = [np.random.default_rng(rank) for rank in range(2)], 0
    for step in range(2):
        field += np.concatenate([random.standard_normal(32**3 // 2) for random in randoms])
        expected = sorted(Counter(np.floor(field * 2).astype(int).tolist()).items())
        found = np.loadtxt(folder / f"histogram-{step}.tsv", int)
        assert [tuple(row) for row in found] == expected
