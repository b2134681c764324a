"""The ways to move a step. Each returns a function that does so, given the step's number."""

import atexit
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.util.dtlib import from_numpy_dtype

from benchmarks.redistribution.pieces import Piece

Move = Callable[[int], None]


def staged(pieces: list[Piece], writes: bool) -> Move:
    import hetstage as hs

    stage = hs.connect(comm=MPI.COMM_WORLD)
    steps = stage.steps([piece.name for piece in pieces])

    def write(step: int) -> None:
        for piece in pieces:
            stage.put(piece.name, piece.array, step, box=piece.box, shape=piece.shape)

    def read(step: int) -> None:
        assert next(steps) == step
        for piece in pieces:
            stage.get(piece.name, step, box=piece.box, out=piece.array)

    return write if writes else read


def direct(pieces: list[Piece], writes: bool, first_peer: int, packs: bool) -> Move:
    """Persistent requests for just the overlaps. What is not contiguous goes as a subarray type, or
    with `packs` through a buffer. Waits yield, since there may be more ranks than cores."""
    comm = MPI.COMM_WORLD
    prepare = comm.Send_init if writes else comm.Recv_init
    requests, packed = [], []
    for tag, piece in enumerate(pieces):
        for peer, box in piece.overlaps():
            part = piece.array[box]
            if part.flags.c_contiguous:
                message = part
            elif packs:
                packed.append((part, message := np.empty(part.shape, part.dtype)))
            else:
                starts = [span.start for span in box]
                kind = from_numpy_dtype(part.dtype).Create_subarray(
                    piece.array.shape, part.shape, starts
                )
                message = [piece.array, 1, kind.Commit()]
            requests.append(prepare(message, first_peer + peer, tag))
            atexit.register(requests[-1].Free)

    def move(_: int) -> None:
        for part, buffer in packed if writes else ():
            buffer[...] = part
        MPI.Prequest.Startall(requests)
        while not MPI.Request.Testall(requests):
            os.sched_yield()
        for part, buffer in () if writes else packed:
            part[...] = buffer

    return move


def sst(pieces: list[Piece], writes: bool, stream: str, settings: dict[str, str]) -> Move:
    """ADIOS2's SST. All ranks of both sides call this."""
    from adios2 import bindings as adios2

    adios = adios2.ADIOS(MPI.COMM_WORLD.Split(writes))
    io = adios.DeclareIO("redistribution")
    io.SetEngine("SST")
    io.SetParameters(settings)
    engine = io.Open(stream, adios2.Mode.Write if writes else adios2.Mode.Read)
    atexit.register(lambda kept=adios: engine.Close())
    selections = [([span.start for span in p.box], list(p.array.shape)) for p in pieces]
    defined: list[Any] = [
        io.DefineVariable(piece.name, piece.array, piece.shape, *selection, True)
        for piece, selection in zip(pieces, selections, strict=True)
        if writes
    ]
    if MPI.COMM_WORLD.size == 2:  # With more ranks this gains nothing, and readers can hang.
        (engine.LockWriterDefinitions if writes else engine.LockReaderSelections)()

    def write(_: int) -> None:
        engine.BeginStep()
        for variable, piece in zip(defined, pieces, strict=True):
            engine.Put(variable, piece.array)
        engine.EndStep()

    def read(_: int) -> None:
        engine.BeginStep()
        for piece, selection in zip(pieces, selections, strict=True):
            variable = io.InquireVariable(piece.name)  # It lasts for one step.
            variable.SetSelection(selection)
            engine.Get(variable, piece.array)
        engine.EndStep()

    return write if writes else read
