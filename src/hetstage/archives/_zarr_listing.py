"""The metadata of a Zarr archive, which shows xarray what the variables' logs have.

The root's `zarr.json` has all of it, consolidated, so one rename shows new steps and their
coordinates together. Each array's own is replaced just before, for readers that open it alone.
"""

import json
import math
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from hetstage.archives import _zarr_arrays as arrays
from hetstage.archives._zarr_arrays import Metadata
from hetstage.archives._zarr_log import METADATA, STEP, Log, array_name, root_of
from hetstage.archives.model import FORMAT_VERSION, ID_KEY, VERSION_KEY, is_number
from hetstage.archives.partition import without_blocks
from hetstage.base.durable import replacing

_COORDINATE_CHUNK = 4096
_TIME = "time"


class LogContents:
    """The part of a variable's log that has been read."""

    def __init__(self, folder: Path) -> None:
        self.name, self.log = folder.name, Log(folder)
        self.header: dict[str, Any] = {}
        self.numbers: list[int] = []
        #: For `time`, and any other number that has `KEY.units`: its value at each step.
        self.coordinates: dict[str, list[float]] = {}
        #: The attrs that are the same in all steps.
        self.attrs: dict[str, Any] = {}
        self.has_ended = False

    def update(self) -> None:
        for line in self.log.new_lines():
            self.has_ended = "end" in line
            if "array" in line:
                self.header = line
            elif "step" in line:
                attrs = line["attrs"]
                kept = self.attrs if self.numbers else attrs
                self.attrs = {k: x for k, x in kept.items() if k in attrs and attrs[k] == x}
                if not self.numbers:
                    keys = (key for key in attrs if key == _TIME or f"{key}.units" in attrs)
                    self.coordinates = {key: [] for key in keys if is_number(attrs[key])}
                self.numbers.append(line["step"])
                for key, values in self.coordinates.items():
                    values.append(attrs[key] if is_number(attrs.get(key)) else math.nan)

    def agrees_with(self, other: "LogContents", key: str) -> bool:
        """Whether both have the same coordinate `key`, in the steps that both have."""
        count, units = min(len(self.numbers), len(other.numbers)), f"{key}.units"
        is_alike = self.attrs.get(units) in (None, other.attrs.get(units))
        return is_alike and self.coordinates[key][:count] == other.coordinates.get(key, [])[:count]

    def has_steps_of(self, other: "LogContents") -> bool:
        """Whether the two have the same steps, or may yet come to."""
        shorter, longer = sorted((self, other), key=lambda each: len(each.numbers))
        if len(shorter.numbers) < len(longer.numbers) and shorter.has_ended:
            return False
        return bool(shorter.numbers) and shorter.numbers == longer.numbers[: len(shorter.numbers)]


def create(store: Path) -> None:
    """Creates an empty archive, unless there is one."""
    if not (store / METADATA).exists():
        store.mkdir(exist_ok=True)
        _replace({store: _root({VERSION_KEY: FORMAT_VERSION, ID_KEY: uuid.uuid4().hex}, {})})


class MetadataPublisher:
    def __init__(self, store: Path, variables: Sequence[str]) -> None:
        self._store = store
        self.histories = {name: LogContents(store / array_name(name)) for name in variables}
        self._names = {history.name for history in self.histories.values()}
        self._coordinates = {
            kind: arrays.describe((_COORDINATE_CHUNK,), (), np.dtype(kind), "zstd")
            for kind in ("i8", "f8")
        }

    def publish(self) -> None:
        """Updates the metadata from the logs. The caller holds the archive's lock."""
        for history in self.histories.values():
            history.update()
        root_attrs, before = root_of(self._store)
        documents: dict[str, Metadata] = {}
        lengths: dict[str, int] = {}
        for prefix, members in self._series():
            count, lead = min(len(each.numbers) for each in members), members[0]
            lengths[along := self._unused_name(prefix + STEP)] = count
            numbers = self._coordinate(along, "i8", lead.numbers, count, before)
            documents[along] = _sized(numbers, count, [along], {})
            for each in members:
                attrs, names = _json_attrs(each.attrs), []
                for key, values in each.coordinates.items():
                    owner = prefix if each.agrees_with(lead, key) else f"{each.name}_"
                    names.append(name := self._unused_name(owner + array_name(key)))
                    own, attrs = _split(attrs, key)
                    if name not in documents:
                        metadata = self._coordinate(name, "f8", values, count, before)
                        documents[name] = _sized(metadata, count, [along], own)
                attrs |= {"coordinates": " ".join(names)} if names else {}
                dims = [along, *_dims(each, lengths, set(documents) - self._names)]
                documents[each.name] = _sized(each.header["array"], count, dims, attrs)
        # A variable that was ahead of the first had its own coordinates. Drop them once it shares.
        possible = {
            self._unused_name(f"{each.name}_{key}")
            for each in self.histories.values()
            for key in (STEP, *map(array_name, each.coordinates))
        }
        stale = possible.intersection(before).difference(documents)
        shown = {name: x for name, x in (before | documents).items() if name not in stale}
        changed = {self._store / name: x for name, x in documents.items() if x != before.get(name)}
        _replace(changed | {self._store: _root(root_attrs, shown)})
        for name in stale:
            shutil.rmtree(self._store / name)

    def _unused_name(self, name: str) -> str:
        """A name for a coordinate that no variable has."""
        return self._unused_name(f"{name}_") if name in self._names else name

    def _coordinate(
        self, name: str, kind: str, values: Sequence[float], count: int, before: dict[str, Metadata]
    ) -> Metadata:
        """Appends to a coordinate's array up to `count` values, and returns its metadata."""
        metadata, shown = self._coordinates[kind], before[name]["shape"][0] if name in before else 0
        if shown < count:
            array = arrays.open_array(self._store / name, metadata, count)
            array[shown:count] = np.array(values[shown:count], kind)
        return metadata

    def _series(self) -> Iterator[tuple[str, list[LogContents]]]:
        """Variables that share a dimension of steps, and the prefix of its name."""
        lead, *others = self.histories.values()
        followers = [each for each in others if each.has_steps_of(lead)]
        if lead.numbers:
            yield "", [lead, *followers]
        yield from ((f"{x.name}_", [x]) for x in others if x.numbers and x not in followers)


def _split(attrs: dict[str, Any], name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Splits attrs into the coordinate's, such as `units` from `time.units`, and the rest."""
    prefix = f"{name}."
    own = {key.removeprefix(prefix): x for key, x in attrs.items() if key.startswith(prefix)}
    return own, {key: x for key, x in attrs.items() if not f"{key}.".startswith(prefix)}


def _dims(history: LogContents, lengths: dict[str, int], coordinates: set[str]) -> Iterator[str]:
    """Dimension names, prefixed with the variable's on a clash. `lengths` has all so far."""
    shape, used = history.header["array"]["shape"][1:], {STEP, *coordinates}
    given = history.header["form"].get("dims") or [f"dim_{axis}" for axis in range(len(shape))]
    for dim, length in zip(given, shape, strict=True):
        while dim in used or lengths.setdefault(dim, length) != length:
            dim = f"{history.name}_{dim}"
        used.add(dim)
        yield dim


def _json_attrs(attrs: dict[str, Any]) -> dict[str, Any]:
    """The attrs that strict JSON can hold. `_FillValue` is renamed, as xarray encodes its own."""
    shown = {}
    for key, value in without_blocks(attrs).items():
        with suppress(ValueError):
            json.dumps(value, allow_nan=False)
            shown["missing_value" if key == "_FillValue" else key] = value
    shown.pop("dims", None)
    return shown


def _sized(metadata: Metadata, count: int, dims: list[str], attrs: dict[str, Any]) -> Metadata:
    shape = [count, *metadata["shape"][1:]]
    return metadata | {"shape": shape, "dimension_names": dims, "attributes": attrs}


def _root(attrs: dict[str, Any], members: dict[str, Metadata]) -> Metadata:
    consolidated = {"kind": "inline", "must_understand": False, "metadata": members}
    group = {"zarr_format": 3, "node_type": "group", "attributes": attrs}
    return group | {"consolidated_metadata": consolidated}


def _replace(documents: dict[Path, Metadata]) -> None:
    """Replaces each folder's metadata. All are written first, so that a full disk changes none."""
    with ExitStack() as renames:  # It renames the last first.
        for folder, document in reversed(documents.items()):
            draft = folder / f".{METADATA}.new"
            renames.enter_context(replacing(folder / METADATA, draft, is_durable=False))
            draft.write_text(json.dumps(document))
