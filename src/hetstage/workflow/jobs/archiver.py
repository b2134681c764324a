"""The reader that copies the steps of one variable into its archive.

Usage: python -m hetstage.workflow.jobs.archiver SETTINGS

SETTINGS is JSON with the arguments of `main`.
"""

import bisect
import errno
import itertools
import json
import math
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage._engine import Steps
from hetstage.archives.model import ArchivedStep, ArchiveTarget, Box, MeshRole, NewStep, Writer
from hetstage.archives.partition import BLOCKS_KEY, ArchivedBlock, step_of
from hetstage.archives.slabs import LoadedElements
from hetstage.archives.writing import open_writer
from hetstage.base.collective import Communicator, SingleRank
from hetstage.errors import (
    HetstageError,
    MissingData,
    PeerFailed,
    ServiceUnavailable,
    StageTimeout,
    StorageError,
    WorkflowError,
)
from hetstage.stage import BlockInfo, Stage, connect

#: A commit takes as long as many small steps, so those are written in batches.
_SMALL_BYTES = 1 << 20
_BATCH_BYTES = 8 << 20
_BATCH_STEPS = 512
_BATCH_SECONDS = 0.1
#: A writer that pauses for this long leaves time for a commit.
_PAUSE_SECONDS = 0.01


class _UnreadableStep(Exception):
    """Its argument is why a step cannot be read."""


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except ServiceUnavailable:
        raise
    # A lent block has died with its writer, the step is deleted, or its blocks disagree.
    except (PeerFailed, MissingData, ValueError) as error:
        raise _UnreadableStep(error) from None


class _StagedElements:
    """Gets the pieces of large steps, all into one buffer."""

    def __init__(self, stage: Stage, name: str) -> None:
        self._stage, self._name, self._buffer = stage, name, np.empty(0, "u1")

    def of(self, step: ArchivedStep) -> "_StagedElements":
        self._step = step
        return self

    def __getitem__(self, box: Box) -> NDArray[Any]:
        number, shape, dtype, _ = self._step
        extents = [len(range(length)[part]) for length, part in zip(shape, box, strict=True)]
        if (size_bytes := math.prod(extents) * dtype.itemsize) > len(self._buffer):
            self._buffer = np.empty(size_bytes, "u1")
        slab: NDArray[Any] = np.ndarray(extents, dtype, self._buffer)
        with _reading():
            self._stage.get(self._name, number, box=box, out=slab)
        return slab


class _UnjoinedElements:
    """Local blocks that make no one array, as one axis of all their elements."""

    def __init__(self, stage: Stage, name: str, number: int, blocks: Sequence[BlockInfo]) -> None:
        self._starts = [0, *itertools.accumulate(math.prod(block.shape) for block in blocks)]
        self._dtype = blocks[0].dtype
        self._block = lru_cache(maxsize=1)(
            lambda position: stage.view(name, number, block=blocks[position]).reshape(-1)
        )

    def __getitem__(self, box: Box) -> NDArray[Any]:
        start, stop, _ = box[0].indices(self._starts[-1])
        slab, done = np.empty(stop - start, self._dtype), start
        while done < stop:
            position = bisect.bisect(self._starts, done) - 1
            first = self._starts[position]
            with _reading():
                part = self._block(position)[done - first : stop - first]
            slab[done - start : done - start + len(part)] = part
            done += len(part)
        return slab


class Archiver:
    """Copies steps to a writer. With `batches`, a step may be released before it is written."""

    def __init__(
        self, stage: Stage, name: str, writer: Writer, comm: Communicator, batches: bool
    ) -> None:
        self.losses: list[Exception] = []
        self._stage, self._name, self._writer, self._comm = stage, name, writer, comm
        self._batches = batches and comm.size == 1
        self._slabs = _StagedElements(stage, name)
        self._batch: list[NewStep] = []
        self._batch_bytes, self._due = 0, 0.0
        self._is_writing = self._has_written = self._must_stop = False

    def run(self) -> None:
        try:
            has_ended = self._follow()
        finally:
            self._flush()
        with self._writing():
            if has_ended:
                self._writer.finish()
            self._writer.sync()
        if self._comm.rank == 0 and not (self._has_written or self._writer.archived):
            print("the archive has no step of it: none was put, or none that `every` divides")

    def stop(self, number: int, _: FrameType | None) -> None:
        """A signal's handler. An exception must not pass through HDF5's callbacks."""
        self._must_stop = True
        if not self._is_writing:
            sys.exit(128 + number)

    def _follow(self) -> bool:
        """Archives all steps, and skips incomplete ones. Returns False if a writer has failed."""
        steps = self._stage.steps(self._name)
        assert isinstance(steps, Steps)
        while True:
            if self._batch and time.monotonic() >= self._due:
                self._flush()
            try:
                number = steps.next_within(_PAUSE_SECONDS if self._batch else None)
            except StageTimeout:
                self._flush()
                continue
            except MissingData as error:
                if self.losses and str(error) == str(self.losses[-1]):
                    raise  # The same error again: the stream cannot be advanced past it.
                self._lose("a step", error)
                continue
            except ServiceUnavailable:
                raise
            except PeerFailed:
                return False
            if number is None:
                return True
            try:
                # It may have been archived before the run was resumed.
                if number not in self._writer.archived:
                    self._take(number)
            except _UnreadableStep as lost:
                self._lose(f"the step {number}", lost.args[0])

    def _take(self, number: int) -> None:
        with _reading():
            step, unjoined = self._describe(number)
            is_small = self._batches and math.prod(step.shape) * step.dtype.itemsize <= _SMALL_BYTES
            array = None
            if is_small and unjoined:
                array = unjoined[(slice(None),)]
            elif is_small:
                array = self._stage.get(self._name, number, box=...)
        if array is None:
            self._flush()
            self._write([NewStep(step, unjoined or self._slabs.of(step))])
            return
        if not self._batch:
            self._due = time.monotonic() + _BATCH_SECONDS
        self._batch.append(NewStep(step, LoadedElements(array)))
        self._batch_bytes += array.nbytes
        if self._batch_bytes >= _BATCH_BYTES or len(self._batch) >= _BATCH_STEPS:
            self._flush()

    def _describe(self, number: int) -> tuple[ArchivedStep, _UnjoinedElements | None]:
        """Only local blocks are listed, since `blocks` would take a stream off its route."""
        info = None
        with suppress(ValueError):  # Its local blocks cannot be joined.
            info = self._stage.info(self._name, number)
        if info and not info.local:
            if BLOCKS_KEY in info.attrs:
                raise ValueError(f"the attr {BLOCKS_KEY!r} is the archive's own. Leave it out.")
            return ArchivedStep(number, tuple(info.shape), info.dtype, info.attrs), None
        blocks = self._stage.blocks(self._name, number)
        if not blocks:
            raise ValueError("its blocks were discarded in a restart, and not put again.")
        listed = [ArchivedBlock(b.task, b.rank, b.index, b.shape, b.attrs) for b in blocks]
        step = step_of(number, listed, info.shape if info else None, blocks[0].dtype)
        return step, None if info else _UnjoinedElements(self._stage, self._name, number, blocks)

    def _flush(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if not batch:
            return
        try:
            self._write(batch)
        except WorkflowError:  # Write the steps before the one that does not fit.
            for new in batch:
                self._write([new])

    def _write(self, steps: Sequence[NewStep]) -> None:
        with self._writing():
            self._writer.append(steps)
            self._has_written = True
            if self._comm.rank == 0:
                print("\n".join(f"step {new.step.number}" for new in steps))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._is_writing = True
        try:
            yield
        finally:
            self._is_writing = False
        if self._must_stop:
            sys.exit(128 + signal.SIGTERM)

    def _lose(self, what: str, error: Exception) -> None:
        if self._comm.rank == 0:
            print(f"{what} is lost: {error}")
        self.losses.append(error)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, HetstageError):
            raise
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "The disk is full: make room there" if is_full else "Mend that"
        raise StorageError(
            f"cannot write the archive {path}: {error.strerror or error}. {remedy}, "
            "or choose another path. The steps that it lists are whole."
        ) from None


def main(
    path: str,
    name: str,
    names: list[str],
    lock: str,
    id_file: str,
    compression: str,
    batches: bool,
    mesh: dict[str, MeshRole],
) -> None:
    target = ArchiveTarget(Path(path), name, names, Path(lock), compression, mesh)
    comm: Communicator = SingleRank()
    if int(os.environ["HETSTAGE_RANKS"]) > 1:
        from mpi4py import MPI

        comm = MPI.COMM_WORLD
    with _explained(target.path), closing(open_writer(target, comm)) as writer, connect() as stage:
        if comm.rank == 0 and not ((note := Path(id_file)).exists() and note.read_text()):
            note.write_text(writer.id)
        archiver = Archiver(stage, name, writer, comm, batches)
        signal.signal(signal.SIGTERM, archiver.stop)
        archiver.run()
    if archiver.losses:
        raise archiver.losses[0]


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
