"""A rank that sleeps until the benchmark orders it to prepare, run or check a burst.

Usage: python -m benchmarks.exchange.worker SOCKET [writer|reader]   (neither, in a job of both)
"""

import importlib
import os
import sys
import traceback
from multiprocessing.connection import Client

import numpy as np

from benchmarks.exchange import compiled
from benchmarks.exchange.burst import Burst, Part
from benchmarks.exchange.cases import Case, Pattern
from benchmarks.exchange.contenders import Contender


class Worker:
    def __init__(self, role: str | None, case: Case, contender: Contender, library: str) -> None:
        """`library` is empty for a run from Python."""
        if role:
            self.writes, rank = role == "writer", int(os.environ["HETSTAGE_RANK"])
        else:
            from mpi4py import MPI

            self.writes = MPI.COMM_WORLD.rank < case.writers
            rank = MPI.COMM_WORLD.rank - (0 if self.writes else case.writers)
        layout = "C" if self.writes else contender.layout
        #: The parts that each step moves in turn, and whether this rank sends them.
        self._moves = [(Part(case, case.names, self.writes, rank, layout), self.writes)]
        if case.reply_names:
            reply = Part(case, case.reply_names, self.writes, rank, layout)
            self._moves.append((reply, not self.writes))
        untimed = self.writes and case.pattern is Pattern.READ_ONLY
        self._library = "" if untimed else library
        if not self._library:
            self._transport = importlib.import_module(f"benchmarks.exchange.{contender.transport}")

    def prepare(self, burst: Burst) -> None:
        for part, sends in self._moves:
            if sends:
                part.fill(burst)
            else:
                part.data.fill(np.nan)

    def run(self, burst: Burst) -> tuple[float, float]:
        if self._library:
            return compiled.run(self._library, burst, self._moves)
        moves = [
            self._transport.send(burst, part)
            if sends
            else part.consume(burst.steps, self._transport.receive(burst, part))
            for part, sends in self._moves
        ]
        return burst.timed_part(zip(*moves, strict=True) if moves[1:] else moves[0])

    def check(self, burst: Burst) -> None:
        for part, sends in self._moves:
            if not sends:
                part.check(burst)


def main(address: str, role: str | None = None) -> None:
    with Client(address) as driver:
        worker = Worker(role, *driver.recv())
        driver.send((worker.writes, os.getpid()))
        while order := driver.recv():
            method, burst = order
            driver.send(getattr(worker, method)(burst))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception:
        traceback.print_exc()
        os._exit(1)  # MPI_Finalize would wait for the ranks that wait for this one.
