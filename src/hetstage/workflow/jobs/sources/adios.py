"""The steps of ADIOS2 programs: BP files, and live SST streams."""

import fnmatch
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage.archives.model import Box
from hetstage.arrays.labels import Labels
from hetstage.base.extras import needs
from hetstage.workflow.jobs.sources.stored import LocalBlock, StoredStep, attrs_of, not_found_error

with needs("adios2", "an ADIOS2 source"):
    import adios2

_POLL_SECONDS = 0.1
_DTYPES = {"char": "i1", "float": "f4", "double": "f8", "float complex": "c8"}
_DTYPES |= {"double complex": "c16", "long double": "g"}


@contextmanager
def opened_file(
    path: Path, name: str, parameters: Mapping[str, str]
) -> Iterator[Iterator[StoredStep]]:
    io = _io("FileStream", {"OpenTimeoutSecs": "0", **parameters})
    io.add_transport("File", {"Library": "stdio"})  # The default waits for a short file to grow.
    with closing(adios2.Stream(io, str(path), "r")) as stream:
        yield (step for row in _rows(stream, {"": name}, 0.0) for step in row.values())


def live_steps(
    path: Path, names: Mapping[str, str], parameters: Mapping[str, str], timeout: float
) -> Iterator[dict[str, StoredStep]]:
    """For each step of the writer, those of `names` that it has, by their keys."""
    with closing(_connect(path, parameters, timeout)) as stream:
        yield from _rows(stream, names, -1.0)


def _io(engine: str, parameters: Mapping[str, str]) -> Any:
    io = adios2.Adios().declare_io("hetstage")
    io.set_engine(engine)
    io.set_parameters(dict(parameters))
    return io


def _connect(path: Path, parameters: Mapping[str, str], timeout: float) -> Any:
    """`path` is the stream's name, or its contact file, which has `.sst` after that.

    A writer that was killed has left its contact file, which the next one replaces.
    """
    print(f"waiting for the writer of {path}", flush=True)
    deadline, tried = time.monotonic() + timeout, set()
    while time.monotonic() < deadline:
        for name in str(path), str(path).removesuffix(".sst"):
            try:
                if (address := Path(f"{name}.sst").read_bytes()) not in tried:
                    tried.add(address)
                    io = _io("SST", {"OpenTimeoutSecs": "1", **parameters})
                    return adios2.Stream(io, name, "r")
            except FileNotFoundError:
                pass
            except RuntimeError:
                print(f"the writer that made {name}.sst does not answer", flush=True)
        time.sleep(_POLL_SECONDS)
    raise ValueError(
        f"no program has opened the SST stream {str(path)!r} in {timeout:g} s. Give the writer "
        "that name and the engine SST, or raise the source's `timeout`."
    )


def _rows(stream: Any, names: Mapping[str, str], timeout: float) -> Iterator[dict[str, StoredStep]]:
    """Yields the variables of each step. They can be read until the next is asked for."""
    unseen, available = dict(names), dict[str, None]()
    while (status := stream.begin_step(timeout=timeout)) == adios2.StepStatus.OK:
        own = list(stream.available_variables())
        available |= dict.fromkeys(own) if unseen else {}
        found = {key: match for key, name in names.items() if (match := _match(name, own))}
        yield {key: _step(stream, name) for key, name in found.items()}
        unseen = {key: name for key, name in unseen.items() if key not in found}
        stream.end_step()
    if status != adios2.StepStatus.EndOfStream:
        raise ValueError(
            "its writer has not closed it, so steps may be missing. Let the writer finish; if it "
            "is a task that writes a file, name it in the source's `after`."
        )
    for name in unseen.values():
        raise not_found_error(
            "variable", name, [f"/{other.removeprefix('/')}" for other in available]
        )


def _match(name: str, available: list[str]) -> str | None:
    """Some writers put the step's number in their names, for which `*` can stand."""
    if exact := [n for n in (name, name.removeprefix("/"), f"/{name}") if n in available]:
        return exact[0]
    found = [n for n in available if fnmatch.fnmatchcase(n.lstrip("/"), name.lstrip("/"))]
    if len(found) > 1:
        raise ValueError(f"{name!r} matches both {found[0]!r} and {found[1]!r}. Spell it out.")
    return found[0] if found else None


def _step(stream: Any, name: str) -> StoredStep:
    variable, number = stream.inquire_variable(name), stream.current_step()
    keys = (key for key in stream.available_attributes(name) if "/" not in key)
    labels = Labels(attrs={key: stream.read_attribute(key, name) for key in keys})
    if variable.type() == "string":
        text = np.array(stream.read(variable))
        return StoredStep((), text.dtype, lambda _: text, attrs_of(labels, 0), number)
    dtype = np.dtype(_DTYPES.get(variable.type(), variable.type().removesuffix("_t")))

    if variable.shape_id() == adios2.ShapeID.GlobalValue:
        step = StoredStep((), dtype, lambda _: _get(stream, variable, np.empty((), dtype)))
    elif variable.shape_id() == adios2.ShapeID.LocalArray:
        step = _local_array(stream, variable, dtype, labels)
    else:
        step = _global_array(stream, variable, dtype)
    return replace(step, attrs=attrs_of(labels, len(step.shape)), number=number)


def _get(stream: Any, variable: Any, out: NDArray[Any]) -> NDArray[Any]:
    stream.engine.get(variable, out)
    return out


def _local_array(stream: Any, variable: Any, dtype: np.dtype[Any], labels: Labels) -> StoredStep:
    """It has the shape and the elements of its first block, but is staged as all of them."""
    shapes: list[list[int]] = []
    with suppress(ValueError):  # Past the last block.
        while True:
            variable.set_block_selection(len(shapes))
            shapes.append(variable.count())

    def read_block(index: int) -> NDArray[Any]:
        variable.set_block_selection(index)
        block = np.empty(shapes[index], dtype)
        return _get(stream, variable, block) if block.size else block

    attrs = attrs_of(labels, len(shapes[0]))
    blocks = [LocalBlock(partial(read_block, index), attrs) for index in range(len(shapes))]
    return StoredStep(tuple(shapes[0]), dtype, lambda box: read_block(0)[box], local_blocks=blocks)


def _global_array(stream: Any, variable: Any, dtype: np.dtype[Any]) -> StoredStep:
    """Reads only the written blocks, as ADIOS2 leaves the rest of a buffer unchanged."""

    def read(box: Box, make: Callable[..., NDArray[Any]] = np.empty) -> NDArray[Any]:
        extents = [span.stop - span.start for span in box]
        variable.set_selection([[span.start for span in box], extents])
        return _get(stream, variable, make(extents, dtype))

    def read_twice(box: Box) -> NDArray[Any]:
        if ((data := read(box, np.zeros)) != read(box, np.ones)).any():
            cause = f"the blocks of {variable.name()!r} leave a hole, which ADIOS2 cannot locate"
            raise ValueError(f"{cause} in this dtype. Write all of the array.")
        return data

    shape = tuple(variable.shape())
    try:
        infos = stream.engine.blocks_info(variable.name(), stream.current_step())
    except UnicodeDecodeError:  # Its bindings take the extremes of 8-bit numbers for text.
        return StoredStep(shape, dtype, read_twice)
    return StoredStep(shape, dtype, read, blocks=list(map(_box, infos)))


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def _box(info: Mapping[str, str]) -> Box:
    spans = zip(_numbers(info["Start"]), _numbers(info["Count"]), strict=True)
    return tuple(slice(start, start + count) for start, count in spans)
