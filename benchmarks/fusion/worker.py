"""One job of the fine or the coarse code. It exchanges the same data by each method in turn."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
from mpi4py import MPI

import hetstage as hs

COLUMNS = 8  # Of a particle.

comm = MPI.COMM_WORLD
folder = Path(os.environ["HETSTAGE_RUN_DIR"])
iteration = int(os.environ["HETSTAGE_ITERATION"])


def part(length: int, rank: int) -> slice:
    return np.s_[rank * length // comm.size : (rank + 1) * length // comm.size]


class Staged:
    def __init__(self) -> None:
        self._stage = hs.connect(comm=comm)

    def write_particles(self, name: str, rows: np.ndarray) -> None:
        shape = (comm.size * len(rows), COLUMNS)
        self._stage.put(name, rows, iteration, box=part(shape[0], comm.rank), shape=shape)

    def read_particles(self, name: str, step: int, rows: np.ndarray) -> None:
        self._stage.get(name, step, box=part(comm.size * len(rows), comm.rank), out=rows)
        self._stage.release(name, step)

    def write_field(self, fields: np.ndarray) -> None:
        mine = part(fields.shape[1], comm.rank)
        for step, field in enumerate(fields, iteration * len(fields)):
            self._stage.put("field", field[mine], step, box=mine, shape=field.shape)

    def read_field(self, fields: np.ndarray) -> None:
        for step, field in enumerate(fields, iteration * len(fields)):
            self._stage.get("field", step, out=field)


class Files:
    """A file for each rank and variable, overwritten in place and synced at most once a job."""

    def __init__(self, method: str) -> None:
        self._method = method

    def write_particles(self, name: str, rows: np.ndarray) -> None:
        self._write(name, [rows])

    def read_particles(self, name: str, step: int, rows: np.ndarray) -> None:
        self._read(name, comm.rank, [rows])

    def write_field(self, fields: np.ndarray) -> None:
        self._write("field", list(fields[:, part(fields.shape[1], comm.rank)]))

    def read_field(self, fields: np.ndarray) -> None:
        for rank in range(comm.size):
            self._read("field", rank, list(fields[:, part(fields.shape[1], rank)]))

    def _path(self, name: str, rank: int) -> Path:
        return folder / f"{self._method}-{name}-{rank}.h5"

    def _write(self, name: str, arrays: list[np.ndarray]) -> None:
        with h5py.File(self._path(name, comm.rank), "a", locking=False) as file:
            for number, array in enumerate(arrays):
                if iteration == 0:
                    file.create_dataset(str(number), array.shape, array.dtype)
                h5py.h5d.open(file.id, b"%d" % number).write(h5py.h5s.ALL, h5py.h5s.ALL, array)
            if self._method == "durable":
                file.flush()
                os.fdatasync(file.id.get_vfd_handle())

    def _read(self, name: str, rank: int, arrays: list[np.ndarray]) -> None:
        with h5py.File(self._path(name, rank), "r", locking=False) as file:
            for number, array in enumerate(arrays):
                h5py.h5d.open(file.id, b"%d" % number).read(h5py.h5s.ALL, h5py.h5s.ALL, array)


def together() -> None:
    """A barrier that leaves the cores to the ranks and servers that still work."""
    request = comm.Ibarrier()
    while not request.Test():
        time.sleep(1e-4)


def measure(method: str, phase: str, action: Callable[..., None], *arguments: object) -> None:
    together()
    began = time.perf_counter()
    action(*arguments)
    seconds = time.perf_counter() - began
    together()
    slowest = comm.reduce(seconds, MPI.MAX)
    if comm.rank == 0:
        with (folder / "times.jsonl").open("a") as file:
            print(json.dumps([iteration, method, phase, slowest]), file=file)


def values(shape: tuple[int, int], stamp: int) -> np.ndarray:
    """No two elements of a run are alike."""
    count = shape[0] * shape[1]
    return np.arange(stamp * count, (stamp + 1) * count, dtype="f8").reshape(shape)


def check(found: np.ndarray, expected: np.ndarray) -> None:
    if not np.array_equal(found, expected):
        raise ValueError("wrong data")


def main(role: str, particle_bytes: int, field_bytes: int, steps: int, methods: list[str]) -> None:
    turn = 2 * iteration + (role == "coarse")
    other = "fine" if role == "coarse" else "coarse"
    shape = (particle_bytes // 8 // COLUMNS, COLUMNS)
    given, made = (values(shape, n * comm.size + comm.rank) for n in (turn - 1, turn))
    fields = -values((steps, field_bytes // 8), iteration)
    with h5py.File("warm", "w", driver="core", backing_store=False) as file:
        file["x"] = [0.0]  # HDF5 sets itself up outside the timing, as `connect` does.
    shift = iteration % len(methods)
    for method in methods[shift:] + methods[:shift]:
        way = Files(method) if method in ("cached", "durable") else Staged()
        if turn:
            rows = np.full_like(given, np.nan)
            measure(method, "read particles", way.read_particles, other, (turn - 1) // 2, rows)
            check(rows, given)
        if role == "fine":
            measure(method, "write field", way.write_field, fields)
        else:
            found = np.full_like(fields, np.nan)
            measure(method, "read field", way.read_field, found)
            check(found, fields)
        measure(method, "write particles", way.write_particles, role, made)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:5]), sys.argv[5:])
