"""h5py overwrites a ring of files, which stay in the page cache. Pipes say whose turn it is."""

import os
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

import h5py

from benchmarks.exchange.burst import Burst, Part, through_c_order


def _pipe(burst: Burst, name: str, mode: str) -> FileIO:
    with suppress(FileExistsError):
        os.mkfifo(burst.folder / name)
    return FileIO(burst.folder / name, mode)


def _ring(burst: Burst) -> list[Path]:
    return [burst.folder / f"{slot}.h5" for slot in range(burst.contender.queue)]


def send(burst: Burst, part: Part) -> Iterator[None]:
    paths = _ring(burst)
    for path in paths:
        with h5py.File(path, "w", libver="latest") as file:
            file.create_dataset("u", part.shape, "f8")
    with _pipe(burst, "full", "w") as full, _pipe(burst, "free", "r") as free:
        for step, ((_, array),) in part.produce(burst.steps):
            if step >= burst.steps.start + len(paths):
                free.read(1)
            with h5py.File(paths[step % len(paths)], "r+") as file:
                file["u"].write_direct(array)
            full.write(b".")
            yield
        free.readall()
    for path in paths:
        path.unlink()


def receive(burst: Burst, part: Part) -> Iterator[None]:
    paths, ((buffer,), conversions) = _ring(burst), through_c_order(part)
    with _pipe(burst, "full", "r") as full, _pipe(burst, "free", "w") as free:
        for step in burst.steps:
            full.read(1)
            with h5py.File(paths[step % len(paths)]) as file:
                file["u"].read_direct(buffer)
            free.write(b".")
            yield next(conversions)
