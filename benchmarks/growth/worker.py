"""A rank of the writer or of the reader. Arguments: STEPS BLOCKS VARIABLES."""

import os
import sys

import numpy as np

import hetstage as hs

ROW = 64  # Elements of a block: 1 KiB.


def values(step: int, variable: int, rows: range) -> np.ndarray:
    return np.arange(rows.start * ROW, rows.stop * ROW).reshape(-1, ROW) + 1j * (
        step + variable / 2048
    )


def main(steps: int, blocks: int, variables: int) -> None:
    rank, ranks = (int(os.environ[f"HETSTAGE_{key}"]) for key in ("RANK", "RANKS"))
    rows = range(blocks * rank // ranks, blocks * (rank + 1) // ranks)
    names = [f"v{number}" for number in range(variables)]
    with hs.connect() as stage:
        if os.environ["HETSTAGE_TASK"] == "writer":
            for step in range(steps):
                for number, name in enumerate(names):
                    for row, block in zip(rows, values(step, number, rows), strict=True):
                        stage.put(name, block, step, box=row, shape=(blocks, ROW))
            return
        seen = []
        for step in stage.steps(names):
            seen.append(step)
            for number, name in enumerate(names):
                found = stage.get(name, step, box=slice(rows.start, rows.stop))
                if not np.array_equal(found, values(step, number, rows)):
                    raise ValueError(f"step {step} of {name} is not what was written")
        if seen != list(range(steps)):
            raise ValueError("some steps are missing")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
