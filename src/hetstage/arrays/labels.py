"""What an array says of itself beside its numbers, and how that becomes the attrs of a step."""

import datetime
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from hetstage import _engine
from hetstage.arrays.arguments import MAX_ATTRS_BYTES, check_attrs, unit_of

Dims = tuple[str | None, ...]


class Labels(NamedTuple):
    dims: Dims | None = None  # None is also an axis that has no name.
    unit: Any = None  # Of a quantity, as its library has it.
    attrs: Mapping[str, Any] = MappingProxyType({})
    indexes: Mapping[str, Any] = MappingProxyType({})  # pandas' indexes, by the name of the axis.
    fields: Mapping[str, "Labels"] = MappingProxyType({})  # Of records.

    @property
    def units(self) -> str | None:
        """From the quantity, or else from the attrs."""
        unit = self.attrs.get("units") if self.unit is None else self.unit
        return None if unit is None else str(_as_text(unit))

    @property
    def all_attrs(self) -> dict[str, Any]:
        units = self.units
        return {**self.attrs} if units is None else {**self.attrs, "units": units}

    def has_units(self, text: Any) -> bool:
        """A quantity's library knows its other spellings, such as "km" for "kilometer"."""
        if text == self.units:
            return True
        if self.unit is not None and isinstance(text, str):
            with suppress(Exception):  # Each library has its own errors for what it cannot parse.
                return bool(self.unit == text or type(self.unit)(text) == self.unit)
        return False


NO_LABELS = Labels()


def is_units_key(key: str) -> bool:
    """Of the array, or of one field of its records."""
    return key.rpartition(".")[2] == "units"


def meaning(labels: Labels) -> dict[str, Any]:
    """What must be the same in all the blocks of a step, as plain values."""
    found: dict[str, Any] = {k: str(v) for k, v in labels.all_attrs.items() if is_units_key(str(k))}
    if labels.dims:
        found["dims"] = labels.dims
    if "columns" in labels.indexes:
        found["columns"] = list(map(str, labels.indexes["columns"]))
    return found


def is_unnamed(dim: str | None) -> bool:
    """xarray, and `to_xarray`, number the axes that were given no name."""
    return dim is None or re.fullmatch(r"dim_\d+", dim) is not None


def aligned(what: str, parts: Mapping[str, tuple[Any, Labels]]) -> tuple[list[Any], Labels]:
    """Arrays that are to be joined, with their axes in one order; and the names of those axes."""
    _check_indexes(what, parts)
    named = {key: own.dims for key, (_, own) in parts.items() if own.dims}
    arrays = [array for array, _ in parts.values()]
    if not named:
        return arrays, NO_LABELS
    first, dims = min(named.items(), key=lambda item: len(item[1]))
    for position, (key, (array, own)) in enumerate(parts.items()):
        if not own.dims or own.dims[: len(dims)] == dims:  # A field may have axes of its own.
            continue
        # An array that names no axes could be meant in either order.
        if len(named) < len(parts) or None in dims or sorted(map(str, own.dims)) != sorted(dims):  # type: ignore[type-var]
            raise ValueError(
                f"{what}{first} has the dims {dims}, but {what}{key} has {own.dims}. Give all "
                "the same dims, or pass their .values to join them by position."
            )
        arrays[position] = array.transpose([own.dims.index(dim) for dim in dims])
    return arrays, Labels(dims, indexes=parts[first][1].indexes)


def _check_indexes(what: str, parts: Mapping[str, tuple[Any, Labels]]) -> None:
    seen: dict[str, tuple[str, Any]] = {}
    for key, (_, own) in parts.items():
        for dim, index in own.indexes.items():
            first, other = seen.setdefault(dim, (key, index))
            if len(index) == len(other) and not index.equals(other) and index.isin(other).all():
                raise ValueError(
                    f"{what}{first} and {what}{key} have their {dim!r} labels in different "
                    "orders. Sort them alike, or pass their .values to join them by position."
                )


def of_items(what: str, shared: Labels, items: Sequence[Labels]) -> Labels:
    """Those of a list of arrays. An attribute on which the items differ becomes a list."""
    first = next((own for own in items if own.units is not None), NO_LABELS)
    for own in items:
        if not first.has_units(own.units):
            raise ValueError(
                f"{what} has items in {first.units!r} and in {own.units or 'no unit'!r}. "
                "Convert them to one unit."
            )
    attrs = {}
    for key in dict.fromkeys(key for own in items for key in own.attrs):
        values = [own.attrs.get(key) for own in items]
        attrs[key] = values[0] if len(set(map(repr, values))) == 1 else values
        if is_units_key(str(key)) and key != "units" and attrs[key] is values:
            raise ValueError(f"the items of {what} differ in {key!r}. Convert them to one unit.")
    if "units" in attrs:
        attrs["units"] = first.units
    return shared._replace(dims=shared.dims and (None, *shared.dims), unit=first.unit, attrs=attrs)


def field_attrs(fields: Mapping[str, Labels]) -> dict[str, Any]:
    """The attributes of each field of records, as `FIELD.KEY`."""
    return {
        f"{name}.{key}": value
        for name, own in fields.items()
        for key, value in own.all_attrs.items()
    }


def step_attrs(labels: Labels, given: Any, ndim: int, indexed: tuple[int, ...] = ()) -> Any:
    """A block's labels together with the `attrs` of its put, which win unless they contradict.

    `indexed` are those of the step's `ndim` axes that the block lacks.
    """
    if labels is NO_LABELS:
        return given
    given = check_attrs(given)
    own = {str(key): value for key, value in labels.all_attrs.items()}
    replaced = {*given, "dims"} if labels.dims else given.keys()
    attrs = _storable({key: value for key, value in own.items() if key not in replaced}, ndim)
    for key in filter(is_units_key, own.keys() & given.keys()):
        owner = labels.fields.get(key.rpartition(".")[0], labels)
        if given[key] != _as_text(own[key]) and not owner.has_units(given[key]):
            raise ValueError(
                f"attrs[{key!r}] is {given[key]!r}, but the data is in {own[key]!r}. Leave it out "
                "of attrs; or convert or relabel the data."
            )
    if labels.dims:
        dims = list(labels.dims)
        for axis in indexed:
            dims.insert(axis, None)
        if (names := given.get("dims")) is None:
            if None in dims:
                dims = [f"dim_{n}" if is_unnamed(dim) else dim for n, dim in enumerate(dims)]
            return {**attrs, **given, "dims": dims}
        _check_renaming(dims, names)
    return attrs | given


def _check_renaming(dims: list[str | None], names: Any) -> None:
    if isinstance(names, list) and any(
        name != dim and name in dims for name, dim in zip(names, dims, strict=False)
    ):
        raise ValueError(
            f'attrs["dims"] is {names}, but the data has the dims {dims}. '
            "Transpose it to that order, or leave dims out of attrs."
        )


def _storable(attrs: Mapping[str, Any], ndim: int) -> dict[str, Any]:
    """Attributes that come with an array, as far as a step can hold them.

    The put is not refused for those that it cannot: its caller has not asked for them.
    """
    kept: dict[str, Any] = {}
    room_bytes = MAX_ATTRS_BYTES - 4096  # The rest is for dims and units.
    for key, value in attrs.items():
        try:
            text = _engine.check_attrs(json.dumps(check_attrs({key: _as_text(value)})), ndim)
            if len(text) > room_bytes and not is_units_key(key):
                raise ValueError("attrs take more than 1 MiB as JSON. Put it as a variable.")
        except (TypeError, ValueError) as error:
            warnings.warn(f"the array's attribute {key!r} is left out: {error}", stacklevel=2)
        else:
            kept |= json.loads(text)
            room_bytes -= len(text)
    return kept


def _as_text(value: Any) -> Any:
    """Text for the values that JSON lacks and that text states in full. Others stay as they are."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSMmc" and unit_of(value) is None:
        value = list(value) if value.ndim else value[()]
    if isinstance(value, list | tuple):
        return [_as_text(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    textual = np.datetime64 | np.timedelta64 | datetime.timedelta | np.complexfloating | complex
    if isinstance(value, textual | np.dtype) or (unit_of(value) is not None and not np.ndim(value)):
        return str(value)
    return value


def is_meaning_key(key: str) -> bool:
    return key == "dims" or is_units_key(key)


def merged(texts: Sequence[str]) -> dict[str, Any]:
    """The attrs of a step, from those of its puts, oldest first."""
    attrs: dict[str, Any] = json.loads(_engine.merge_attrs(texts)) if texts else {}
    return attrs
