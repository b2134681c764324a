"""Writes the steps of a variable into a Zarr archive, as one array whose first axis is `step`."""

import itertools
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hetstage.archives import _zarr_arrays as arrays
from hetstage.archives import _zarr_listing as listing
from hetstage.archives._zarr_log import array_name, root_of
from hetstage.archives.model import (
    ID_KEY,
    VERSION_KEY,
    ArchivedStep,
    ArchiveTarget,
    NewStep,
    changed_error,
    check_version,
)
from hetstage.archives.slabs import slab_shape, tiles
from hetstage.arrays.dtypes import text_of
from hetstage.arrays.labels import is_meaning_key
from hetstage.base.collective import Communicator, failing_together
from hetstage.base.durable import sync_all
from hetstage.base.locks import locked
from hetstage.errors import PeerFailed, WorkflowError

_LARGEST_CHUNK_BYTES = 4 << 20
_SMALLEST_CHUNK_BYTES = 256 << 10


class ZarrWriter:
    """The ranks share out each step's chunks. Rank 0 lists the step once all have written."""

    def __init__(self, target: ArchiveTarget, comm: Communicator) -> None:
        self._target, self._comm = target, comm
        self._folder = target.path / array_name(target.name)
        self._listing = listing.MetadataPublisher(target.path, target.names)
        self._history = self._listing.histories[target.name]
        if comm.rank == 0:
            with locked(target.lock):
                listing.create(target.path)
                check_version(target.path, root_of(target.path).attrs.get(VERSION_KEY))
                self._folder.mkdir(exist_ok=True)
                # An earlier archiver may have died between logging and publishing.
                self._listing.publish()
        history = self._history
        self._header, numbers = comm.allgather((history.header, history.numbers))[0]
        self.id = root_of(target.path).attrs[ID_KEY]
        self.archived, self._count = set(numbers), len(numbers)

    def append(self, steps: Sequence[NewStep]) -> None:
        header = self._header or self._describe(steps[0].step)
        self._check_agreement([new.step.number for new in steps])
        with failing_together(self._comm):
            self._write(header, steps)
        lines = [{"step": new.step.number, "attrs": new.step.attrs} for new in steps]
        self._append_to_log(lines if self._header else [header, *lines])
        self._header = header
        self._count += len(steps)

    def finish(self) -> None:
        self._check_agreement("the end")
        self._append_to_log([{"end": True}])

    def sync(self) -> None:
        self._check_agreement("no more")
        if self._comm.rank:
            return
        store, variables = self._target.path, set(map(array_name, self._target.names))
        sync_all(self._folder.glob("c/**/*"))
        with locked(self._target.lock):  # Any of the archivers may have written these.
            coordinates = [path for path in store.iterdir() if path.name not in variables]
            chunks = [chunk for path in coordinates for chunk in path.glob("c/*")]
            sync_all([*chunks, *store.glob("*/*"), *store.iterdir(), store, store.parent])

    def close(self) -> None:
        pass

    def _check_agreement(self, next_steps: object) -> None:
        offered = self._comm.allgather(next_steps)
        if any(other != next_steps for other in offered):
            raise PeerFailed(f"the archiver's ranks were offered different steps: {offered}.")

    def _describe(self, step: ArchivedStep) -> dict[str, Any]:
        """The first line of the log."""
        pieces = 4 * self._comm.size - 3  # With several chunks each, the ranks end together.
        share_bytes = math.prod(step.shape) * step.dtype.itemsize // pieces
        limit_bytes = min(max(share_bytes, _SMALLEST_CHUNK_BYTES), _LARGEST_CHUNK_BYTES)
        largest = slab_shape(step.shape, step.dtype.itemsize, limit_bytes)
        # Even the chunks out: Zarr stores a partial one at its full size.
        chunks = [
            math.ceil(length / math.ceil(length / extent)) if length else 1
            for length, extent in zip(step.shape, largest, strict=True)
        ]
        try:
            array = arrays.describe((1, *chunks), step.shape, step.dtype, self._target.compression)
        except (TypeError, ValueError):
            raise self._does_not_fit(step, f"Zarr has no dtype {step.dtype}") from None
        return {"name": self._target.name, "form": _form(step), "array": array}

    def _does_not_fit(self, step: ArchivedStep, cause: str) -> WorkflowError:
        what = f"{self._target.name!r} step {step.number} does not fit a Zarr archive"
        return WorkflowError(f"{what}: {cause}. Archive it to a .h5, which takes any steps.")

    def _write(self, header: dict[str, Any], steps: Sequence[NewStep]) -> None:
        array = arrays.open_array(self._folder, header["array"], self._count + len(steps))
        for position, (step, elements) in enumerate(steps, self._count):
            form, first = _form(step), header["form"]
            for key in form:
                if form[key] != first.get(key, form[key]):
                    cause = f"its {key} is {form[key]}, but the first step's is {first[key]}"
                    raise self._does_not_fit(step, cause)
            boxes = tiles(step.shape, array.chunks[1:])
            for box in itertools.islice(boxes, self._comm.rank, None, self._comm.size):
                slab = np.asarray(elements[box], array.dtype)
                array[(slice(position, position + 1), *box)] = slab[np.newaxis]

    def _append_to_log(self, lines: list[dict[str, Any]]) -> None:
        if self._comm.rank:
            return
        path, log = self._target.path, self._history.log
        with locked(self._target.lock):
            size_bytes = log.path.stat().st_size if log.path.exists() else 0
            if root_of(path).attrs.get(ID_KEY) != self.id or size_bytes < log.size_bytes:
                raise changed_error(path)
            with log.path.open("ab") as file:
                file.truncate(log.size_bytes)  # A line may have been cut short.
                file.write("".join(json.dumps(line) + "\n" for line in lines).encode())
            self._listing.publish()


def _form(step: ArchivedStep) -> dict[str, Any]:
    """The properties that all steps of a variable must share."""
    meaning = {key: value for key, value in step.attrs.items() if is_meaning_key(key)}
    return meaning | {"shape": list(step.shape), "dtype": text_of(step.dtype)}
