"""twins.py for ranks that share the staged file. Each has an ordinary twin of its own.

Usage: mpiexec python ranks_twins.py FIRST_SEED COUNT, with a parallel h5py.
"""

import sys
import traceback

import h5py
import numpy as np
from mpi4py import MPI
from twins import Twins

WORLD = MPI.COMM_WORLD


class RanksTwins(Twins):
    def open(self, mode, prefix=""):
        staged, plain = (prefix + path for path in self.paths)
        return [h5py.File(staged, mode, driver="mpio", comm=WORLD), h5py.File(plain, mode)]

    def store(self, dataset, *arguments):
        """One rank writes, while no other reads."""
        writer = self.random.integers(WORLD.size)
        WORLD.Barrier()
        if dataset.file.driver != "mpio" or WORLD.rank == writer:
            dataset.id.write(*arguments)
        WORLD.Barrier()

    def move_a_chunk(self, name):
        """Ranks cannot."""


def main(first, count):
    for seed in range(first, first + count):
        print("seed", seed, flush=True)
        twins = RanksTwins(seed)
        twins.play()
        staged, plain = twins.open("r")
        with staged, plain:
            assert list(staged) == list(plain)
            for name, dataset in plain.items():
                assert np.array_equal(staged[name][()], dataset[()])


if __name__ == "__main__":
    try:
        main(*map(int, sys.argv[1:]))
    except Exception:
        traceback.print_exc()
        WORLD.Abort(1)
