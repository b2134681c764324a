"""ADIOS2's SSC and SST engines, through its low-level bindings, which cost less than `Stream`.

One stream lasts for the whole run. A barrier ends each burst, because the last step that an SSC
writer has sent moves only while that writer is inside MPI.
"""

import atexit
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from adios2 import bindings as adios2
from mpi4py import MPI

from benchmarks.exchange.burst import Burst, Part
from benchmarks.exchange.contenders import Contender

_ADIOS = adios2.ADIOS(MPI.COMM_SELF)
_IO = _ADIOS.DeclareIO("exchange")


@functools.cache
def _engine(contender: Contender, folder: Path, part: Part, writes: bool) -> adios2.Engine:
    _IO.SetEngine(contender.mode)
    _IO.SetParameters(dict(contender.settings))
    engine = _IO.Open(str(folder / "stream"), adios2.Mode.Write if writes else adios2.Mode.Read)
    atexit.register(engine.Close)
    is_fixed = not (part.changing or part.case.local_blocks)
    place = ([], []) if part.case.local_blocks else (part.shape, [0])
    for name in part.names if writes else ():
        _IO.DefineVariable(name, part.data, *place, part.shape, is_fixed)
    if is_fixed:
        (engine.LockWriterDefinitions if writes else engine.LockReaderSelections)()
    return engine


def send(burst: Burst, part: Part) -> Iterator[None]:
    engine = _engine(burst.contender, burst.folder, part, True)
    yield from (_put_local_blocks if burst.case.local_blocks else _put)(engine, burst, part)
    MPI.COMM_WORLD.Barrier()


def receive(burst: Burst, part: Part) -> Iterator[np.ndarray | None]:
    engine = _engine(burst.contender, burst.folder, part, False)
    yield from (_get_local_blocks if burst.case.local_blocks else _get)(engine, burst, part)
    MPI.COMM_WORLD.Barrier()


def _put(engine: adios2.Engine, burst: Burst, part: Part) -> Iterator[None]:
    variables = {name: _IO.InquireVariable(name) for name in part.names}
    for _, arrays in part.produce(burst.steps):
        engine.BeginStep()
        for name, array in arrays:
            if part.changing:
                variables[name].SetShape(array.shape)
                variables[name].SetSelection(([0], array.shape))
            engine.Put(variables[name], array)
        engine.EndStep()
        yield


def _get(engine: adios2.Engine, burst: Burst, part: Part) -> Iterator[np.ndarray | None]:
    ssc = burst.contender.mode == "SSC"
    lasting = ssc and not part.changing  # SST's variables last for one step.
    gets, arrival = [], None
    for _ in burst.steps:
        engine.BeginStep()
        if not (gets and lasting):
            gets = list(zip(map(_IO.InquireVariable, part.names), part.arrays, strict=True))
        for variable, array in gets:
            if part.changing:
                shape = variable.Shape()
                variable.SetSelection(([0], shape))
                arrival = array[: shape[0]]
            engine.Get(variable, array)
        engine.EndStep()
        if ssc and part.changing:  # Or they keep their first shape.
            _IO.RemoveAllVariables()
        yield arrival


def _put_local_blocks(engine: adios2.Engine, burst: Burst, part: Part) -> Iterator[None]:
    variable = _IO.InquireVariable(*part.names)
    blocks = [(block, ([], block.shape)) for block in part.local_blocks()]
    for _ in part.produce(burst.steps):
        engine.BeginStep()
        for block, selection in blocks:
            variable.SetSelection(selection)
            engine.Put(variable, block)
        engine.EndStep()
        yield


def _get_local_blocks(engine: adios2.Engine, burst: Burst, part: Part) -> Iterator[None]:
    """It is told the number of blocks, since `BlocksInfo` makes a dict of texts for each."""
    for _ in burst.steps:
        engine.BeginStep()
        variable, stop = _IO.InquireVariable(*part.names), 0
        for index in range(burst.case.local_blocks):
            variable.SetBlockSelection(index)
            engine.Get(variable, part.data[stop : (stop := stop + variable.Count()[0])])
        engine.EndStep()
        yield None
