"""A rank that sleeps until the benchmark names a method and the steps to move with it.

Usage: python -m benchmarks.redistribution.worker SOCKET write|read|mpi|sst
"""

import sys
import time
from multiprocessing.connection import Client

from mpi4py import MPI

from benchmarks.redistribution import methods
from benchmarks.redistribution.pieces import Piece


def compute(seconds: float) -> None:
    """Keeps a core busy."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def run_burst(
    move: methods.Move, pieces: list[Piece], writes: bool, steps: list[int], compute_seconds: float
) -> list[float]:
    """Returns the time inside `move`, for each step."""
    inside = []
    for step in steps:
        if inside:
            compute(compute_seconds)
        for piece in pieces if writes else ():
            piece.stamp(step)
        began = time.perf_counter()
        move(step)
        inside.append(time.perf_counter() - began)
        for piece in () if writes else pieces:
            piece.check_stamps(step)
    return inside


def main(address: str, role: str) -> None:
    with Client(address) as driver:
        variables, sst_settings = driver.recv()
        rank, writers = MPI.COMM_WORLD.rank, len(variables[0].written)
        has_both_sides = role in ("mpi", "sst")
        writes = rank < writers if has_both_sides else role == "write"
        rank -= writers if has_both_sides and not writes else 0
        pieces = [Piece(variable, writes, rank) for variable in variables]
        if role == "mpi":
            first_peer = writers if writes else 0
            moves = {
                "types": methods.direct(pieces, writes, first_peer, False),
                "packed": methods.direct(pieces, writes, first_peer, True),
            }
        elif role == "sst":
            moves = {
                name: methods.sst(pieces, writes, f"{address}-{name}", settings)
                for name, settings in sst_settings.items()
            }
        else:
            moves = {"hetstage": methods.staged(pieces, writes)}
        driver.send(list(moves))
        while order := driver.recv():
            method, steps, compute_seconds = order
            driver.send(run_burst(moves[method], pieces, writes, steps, compute_seconds))
            driver.recv()  # Until the clock has been stopped.
            for piece in () if writes else pieces:
                piece.check_all(steps[-1])
                piece.spoil()
            driver.send(None)


if __name__ == "__main__":
    main(*sys.argv[1:])
