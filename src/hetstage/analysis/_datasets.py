"""Steps of variables as an xarray Dataset: their dimensions, attributes and coordinates."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from hetstage.analysis import _arrays
from hetstage.analysis._grids import SMALL_BYTES
from hetstage.analysis._stacks import Source, Stack, StepLayout, UnequalSteps, keys_of
from hetstage.analysis._staged import Steps, is_one, keep_steps
from hetstage.arrays.arguments import check_name
from hetstage.arrays.labels import is_unnamed
from hetstage.base.extras import needs_analysis
from hetstage.errors import MissingData
from hetstage.stage import Stage

with needs_analysis("this call"):
    import xarray as xr

Names = str | Iterable[str] | None
Found = Sequence[tuple[Source, Sequence[StepLayout]]]
#: Makes a variable from its dimensions, its steps, and the field of its records that is wanted.
Maker = Callable[[list[str], Stack, Sequence[StepLayout], str | None], xr.Variable]


def to_xarray(stage: Stage, names: Names, steps: Steps, timeout: float | None) -> xr.Dataset:
    arrays: dict[Stack, Any] = {}

    def make(
        dims: list[str], stack: Stack, kept: Sequence[StepLayout], field: str | None
    ) -> xr.Variable:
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
    """Named variables get the same steps. Without names, each variable gets all of its own."""
    chosen = [
        n for n in (stage.variables() if names is None else listed(names)) if n not in dropped
    ]
    if chosen and (names is not None or steps is not None):
        return keep_steps(stage, chosen, steps, timeout)
    return [each for name in chosen for each in keep_steps(stage, [name], None, timeout)]


def dataset(found: Found, steps: Steps, make: Maker, is_choice: bool) -> xr.Dataset:
    """Variables that cannot be stacked are left out, unless the user has named them."""
    stacks = []
    for source, kept in found:
        try:
            stacks.append(Stack.of(source, kept, not is_one(steps)))
        except (UnequalSteps, MissingData) as error:
            if is_choice:
                raise
            warnings.warn(f"{source.name!r} is left out, as {error}", stacklevel=4)
    lengths: dict[str, int] = {}
    own_dims = {stack: _dims(stack, kept, lengths) for stack, kept in stacks}
    coords = {
        stack.source.name: axis
        for stack, kept in stacks
        if (axis := _axis(stack, kept, own_dims[stack])) is not None
    }
    taken = {*lengths, *(stack.source.name for stack, _ in stacks)}
    stacks = [(stack, kept) for stack, kept in stacks if stack.source.name not in coords]
    counts = Counter(stack.steps for stack, _ in stacks)
    usual_steps = max(counts, key=lambda numbers: (counts[numbers], len(numbers)), default=None)
    attrs: dict[Stack, dict[str, Any]] = {}
    step_dims: dict[Stack, list[str]] = {}
    # Variables with the most common steps get the plain coordinate names.
    for stack, kept in sorted(stacks, key=lambda item: item[0].steps != usual_steps):
        name = stack.source.name
        along = "step" if stack.steps == usual_steps else f"{name}_step"
        dims = step_dims[stack] = [along] * stack.has_step_axis
        coords[along] = xr.Variable(dims, np.array(stack.steps if dims else stack.steps[0]))
        attrs[stack], own_coords = _sort_attrs(stack, kept, dims)
        for key, coord in own_coords.items():
            is_free = key not in taken and coords.get(key, coord).identical(coord)
            coords[key if is_free else f"{name}_{key}"] = coord
    variables: dict[str, xr.Variable] = {}
    for stack, kept in stacks:
        name, dims = stack.source.name, step_dims[stack] + own_dims[stack]
        for field in stack.dtype.names or [None]:
            label = f"{name}.{field}" if field else name
            own_axes = range(stack.dtype[field].ndim if field else 0)
            variable = make([*dims, *(f"{label}_dim_{n}" for n in own_axes)], stack, kept, field)
            variable.attrs = _field_attrs(attrs[stack], field, stack.dtype.names or ())
            if variables.setdefault(label, variable) is not variable:
                raise ValueError(f"{label!r} is both a variable and a field. Leave one out.")
    return xr.Dataset(variables, coords)


def _axis(stack: Stack, steps: Sequence[StepLayout], dims: list[str]) -> xr.Variable | None:
    """A 1-D variable named like its dimension is its coordinate, if all its steps are equal."""
    if dims != [stack.source.name] or stack.dtype.names or not stack.has_step_axis:
        return None
    first = stack[0, slice(None)]
    batch = max(1, SMALL_BYTES // max(1, first.nbytes))
    for start in range(1, len(steps), batch):
        others = stack[slice(start, start + batch), slice(None)]
        if others.tobytes() != first.tobytes() * len(others):
            return None
    return xr.Variable(dims, first.copy(), _sort_attrs(stack, steps, ["step"])[0])


def _dims(stack: Stack, steps: Sequence[StepLayout], lengths: dict[str, int]) -> list[str]:
    """Dimension names. Unnamed ones of equal length are shared; `lengths` has all so far."""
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


def _field_attrs(attrs: dict[str, Any], field: str | None, fields: Sequence[str]) -> dict[str, Any]:
    """The attrs of the records, with the field's own, which are stored as `FIELD.KEY`."""
    prefixes = tuple(f"{name}." for name in fields)
    shared = {key: value for key, value in attrs.items() if not key.startswith(prefixes)}
    return shared | _attrs_under(attrs, field) if field else shared


def _attrs_under(attrs: dict[str, Any], name: str) -> dict[str, Any]:
    prefix = f"{name}."
    return {key.removeprefix(prefix): x for key, x in attrs.items() if key.startswith(prefix)}


def _sort_attrs(
    stack: Stack, steps: Sequence[StepLayout], dims: list[str]
) -> tuple[dict[str, Any], dict[str, xr.Variable]]:
    """The attrs that all steps agree on, and a coordinate on `dims` for each of the others.

    `time` is one however few steps there are. Coordinates take `KEY.NAME` as their attribute NAME.
    """
    attrs, series = {}, {}
    for key in keys_of(steps):
        values = [step.attrs.get(key) for step in steps]
        kinds = set(map(type, values))
        is_plain = kinds <= {bool, int, float} or kinds == {str}
        is_time = key == "time" and is_plain
        if key != "dims" and not (is_time and dims) and _are_alike(values):
            attrs[key] = values[0]
        if key != "dims" and (is_time or key not in attrs):
            series[key] = np.array(values) if is_plain else np.fromiter(values, object)
    coords = {}
    for key, array in series.items():
        own = {} if key in (stack.dtype.names or ()) else _attrs_under(attrs, key)
        coords[key] = xr.Variable(dims, array if dims else array[0], own)
        for name in own if dims else ():
            del attrs[f"{key}.{name}"]
    return attrs, coords


def _are_alike(values: list[Any]) -> bool:
    """Unlike `==`, it tells 1 from 1.0 and takes NaN for itself."""
    if len(texts := dict(zip(map(repr, values), values, strict=True))) == 1:
        return True
    if not isinstance(values[0], list | dict):  # Only the order of keys makes no difference.
        return False
    return len({json.dumps(value, sort_keys=True) for value in texts.values()}) == 1
