"""Steps of variables as an xarray Dataset: their dimensions, attributes and coordinates."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from hetstage._extras import needs_analysis
from hetstage._labels import is_unnamed
from hetstage._spec import check_name
from hetstage.analysis import _arrays
from hetstage.analysis._stacks import Source, Stack, Step, UnequalSteps
from hetstage.analysis._staged import Steps, gather, is_one
from hetstage.errors import MissingData
from hetstage.stage import Stage

with needs_analysis("this call"):
    import xarray as xr

Names = str | Iterable[str] | None
Found = Sequence[tuple[Source, Sequence[Step]]]
#: Makes a variable from its dimensions, its steps, and the field of its records that is wanted.
Maker = Callable[[list[str], Stack, Sequence[Step], str | None], xr.Variable]


def to_xarray(stage: Stage, names: Names, steps: Steps, timeout: float | None) -> xr.Dataset:
    arrays: dict[Stack, Any] = {}

    def make(dims: list[str], stack: Stack, kept: Sequence[Step], field: str | None) -> xr.Variable:
        if stack not in arrays:
            arrays[stack] = _arrays.lazy(stack, kept)
        return xr.Variable(dims, arrays[stack][field] if field else arrays[stack])

    return dataset(staged(stage, names, steps, timeout), steps, make, is_choice=names is not None)


def listed(names: str | Iterable[str]) -> list[str]:
    unique = list(dict.fromkeys(map(check_name, [names] if isinstance(names, str) else names)))
    if not unique:
        raise ValueError("a dataset needs at least one name. Leave them out to have all.")
    return unique


def staged(
    stage: Stage, names: Names, steps: Steps, timeout: float | None, dropped: Sequence[str] = ()
) -> Found:
    """Variables that are named have the same steps. Otherwise each has all of its own."""
    chosen = [
        n for n in (stage.variables() if names is None else listed(names)) if n not in dropped
    ]
    if chosen and (names is not None or steps is not None):
        return gather(stage, chosen, steps, timeout)
    return [each for name in chosen for each in gather(stage, [name], None, timeout)]


def dataset(found: Found, steps: Steps, make: Maker, is_choice: bool) -> xr.Dataset:
    """Unless the variables are the user's choice, those that cannot be stacked are left out."""
    stacks = []
    for source, kept in found:
        try:
            stacks.append(Stack.of(source, kept, not is_one(steps)))
        except (UnequalSteps, MissingData) as error:
            if is_choice:
                raise
            warnings.warn(f"{source.name!r} is left out, as {error}", stacklevel=4)
    counts = Counter(stack.steps for stack, _ in stacks)
    usual_steps = max(counts, key=lambda numbers: (counts[numbers], len(numbers)), default=None)
    names = {stack.source.name for stack, _ in stacks}
    lengths: dict[str, int] = {}
    variables: dict[str, xr.Variable] = {}
    coords: dict[str, xr.Variable] = {}
    for stack, kept in stacks:
        name = stack.source.name
        along = "step" if stack.steps == usual_steps else f"{name}_step"
        dims = [along] * stack.has_step_axis
        coords[along] = xr.Variable(dims, list(stack.steps) if dims else stack.steps[0])
        dims += _dims(stack, kept, lengths)
        attrs, series = _sort_attrs(kept)
        for key, values in series.items():
            coord = xr.Variable(along, values)
            is_free = key not in {*names, *lengths} and coords.get(key, coord).equals(coord)
            coords[key if is_free else f"{name}_{key}"] = coord
        for field in stack.dtype.names or [None]:
            label = f"{name}.{field}" if field else name
            own_axes = range(stack.dtype[field].ndim if field else 0)
            variable = make([*dims, *(f"{label}_dim_{n}" for n in own_axes)], stack, kept, field)
            variable.attrs = _field_attrs(attrs, field, stack.dtype.names) if field else attrs
            if variables.setdefault(label, variable) is not variable:
                raise ValueError(f"{label!r} is both a variable and a field. Leave one out.")
    return xr.Dataset(variables, coords)


def _dims(stack: Stack, steps: Sequence[Step], lengths: dict[str, int]) -> list[str]:
    """`lengths` has those of all dimensions so far. Unnamed ones are shared if they are alike."""
    name = stack.source.name
    given = (step.attrs.get("dims") for step in steps)
    numbered = [f"dim_{axis}" for axis in range(len(stack.step_shape))]
    own = next((names for names in given if isinstance(names, list)), numbered)
    dims = [
        f"{dim}_{n}" if is_unnamed(dim) and lengths.get(dim, n) != n else dim
        for dim, n in zip(own, stack.step_shape, strict=True)
    ]
    if len({*dims, "step"}) <= len(dims):
        raise ValueError(f'{name!r} has the dims {dims}. Give each another name, and none "step".')
    for dim, length in zip(dims, stack.step_shape, strict=True):
        if lengths.setdefault(dim, length) != length:
            raise ValueError(
                f"the dimension {dim!r} has length {length} in {name!r}, but {lengths[dim]} in "
                "another variable. Name only variables that agree, or give them other dims."
            )
    return dims


def _field_attrs(attrs: dict[str, Any], field: str, fields: Any) -> dict[str, Any]:
    """Those of the records, and the field's own, which are stored as `FIELD.KEY`."""
    prefixes, own = tuple(f"{name}." for name in fields), f"{field}."
    shared = {key: value for key, value in attrs.items() if not key.startswith(prefixes)}
    return shared | {key[len(own) :]: value for key, value in attrs.items() if key.startswith(own)}


def _sort_attrs(steps: Sequence[Step]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that all steps agree on, and for each of the others an array of its values."""
    attrs, series = {}, {}
    for key in dict.fromkeys(key for step in steps for key in step.attrs if key != "dims"):
        values = [step.attrs.get(key) for step in steps]
        kinds = set(map(type, values))
        if len({json.dumps(value, sort_keys=True) for value in values}) == 1:
            attrs[key] = values[0]
        elif kinds <= {bool, int, float} or kinds == {str}:
            series[key] = np.array(values)
        else:
            series[key] = np.fromiter(values, object)
    return attrs, series
