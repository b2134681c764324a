"""Two ways to keep each rank's particles. Both know nothing of hetstage.

A crash may come in the middle of a save. So each rank has two slots that take turns, and a slot's
step is written last, when its particles are on the disk.
"""

import math
import mmap

import numpy as np
from mpi4py import MPI


class Checkpoints:
    """Each rank's range of the file is two slots, of a step and the particles."""

    def __init__(self, comm, values):
        self.comm, self.slot_values = comm, 1 + values
        # Whole pages, so that no two hosts write to the same one.
        self.bytes = math.ceil(2 * 8 * self.slot_values / mmap.PAGESIZE) * mmap.PAGESIZE
        self.seconds = []

    def save(self, slot, step, particles):
        start = MPI.Wtime()
        at = slot * self.slot_values
        self.write(at, np.zeros(1))
        self.write(at + 1, particles.ravel())
        yield  # Where the example is killed.
        self.write(at, np.array([step], float))
        self.comm.Barrier()
        self.seconds.append(MPI.Wtime() - start)

    def newest(self):
        """The last step that all ranks have, or 0, and its particles."""
        steps = [int(self.read(slot * self.slot_values, 1)[0]) for slot in (0, 1)]
        step = self.comm.allreduce(max(steps), MPI.MIN)
        return step, self.read(steps.index(step) * self.slot_values + 1, self.slot_values - 1)


class InWindow(Checkpoints):
    def __init__(self, comm, values, path):
        super().__init__(comm, values)
        hints = {
            "alloc_type": "storage",
            "storage_alloc_filename": path,
            "storage_alloc_offset": str(comm.rank * self.bytes),
        }
        self.win = MPI.Win.Allocate(self.bytes, 8, MPI.Info.Create(hints), comm)
        self.values = np.frombuffer(self.win.tomemory())
        self.win.Lock_all()

    def write(self, at, values):
        self.values[at : at + len(values)] = values
        self.win.Sync()

    def read(self, at, count):
        return self.values[at : at + count].copy()

    def close(self):
        self.win.Unlock_all()
        self.win.Free()


class InMpiFile(Checkpoints):
    def __init__(self, comm, values, path):
        super().__init__(comm, values)
        self.file = MPI.File.Open(comm, path, MPI.MODE_CREATE | MPI.MODE_RDWR)
        self.file.Set_size(comm.size * self.bytes)
        self.file.Set_view(comm.rank * self.bytes, MPI.DOUBLE)

    def write(self, at, values):
        self.file.Write_at(at, values)
        self.file.Sync()

    def read(self, at, count):
        values = np.empty(count)
        self.file.Read_at(at, values)
        return values

    def close(self):
        self.file.Close()
