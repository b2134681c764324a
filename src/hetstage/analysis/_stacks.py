"""Steps of a variable as one array that is read when it is indexed, wherever they are stored."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hetstage.arrays.labels import is_units_key
from hetstage.errors import MissingData

Shape = tuple[int, ...]
Index = tuple[int | slice, ...]


class Source(Protocol):
    """One variable of a service or an archive. It is pickled with every task, so keep it small."""

    @property
    def name(self) -> str: ...

    def read(self, step: int, box: Index) -> NDArray[Any]: ...

    def read_steps(self, steps: Sequence[int], box: Index) -> NDArray[Any]:
        """The same box of each, stacked."""


class StepLayout(NamedTuple):
    number: int
    shape: Shape
    dtype: np.dtype[Any]
    attrs: dict[str, Any]
    bounds: NDArray[np.int64]  # By block (oldest first) and axis: start and stop.
    hosts: Sequence[str]  # By block.


def keys_of(steps: Sequence[StepLayout]) -> list[str]:
    """The keys of the steps' attrs, in order of first appearance."""
    return list(dict.fromkeys(itertools.chain.from_iterable(step.attrs for step in steps)))


class UnequalSteps(ValueError):
    pass


def replaced_error(name: str, step: int) -> MissingData:
    return MissingData(
        f"{name!r} step {step} has been replaced by one of another shape or dtype since this "
        "array was made. Make the array again."
    )


def _unequal_error(name: str, key: str, one: StepLayout, other: StepLayout) -> UnequalSteps:
    return UnequalSteps(
        f"the steps of {name!r} cannot be stacked: step {one.number} has {key} "
        f"{one.attrs[key]!r}, but step {other.number} has {other.attrs[key]!r}. "
        "Give one step, or a list of like ones."
    )


def _orders(name: str, steps: Sequence[StepLayout]) -> dict[int, Shape]:
    """The transposition of each step whose `dims` are in another order than the first step's."""
    named = [step for step in steps if isinstance(step.attrs.get("dims"), list)]
    orders = {}
    for step in named:
        dims, own = named[0].attrs["dims"], step.attrs["dims"]
        if own != dims:
            if sorted(own) != sorted(set(dims)) or len(named) < len(steps):
                raise _unequal_error(name, "dims", named[0], step)
            orders[step.number] = tuple(map(own.index, dims))
    return orders


def _transposed(step: StepLayout, order: Shape) -> StepLayout:
    return step._replace(
        shape=tuple(step.shape[axis] for axis in order),
        attrs=step.attrs | {"dims": [step.attrs["dims"][axis] for axis in order]},
        bounds=step.bounds[:, list(order)],
    )


@dataclass(frozen=True, eq=False)
class Stack:
    source: Source
    steps: tuple[int, ...]
    has_step_axis: bool  # Otherwise there is one step.
    step_shape: Shape
    dtype: np.dtype[Any]
    #: For each step that must be transposed, by number: the argument of `transpose`.
    orders: Mapping[int, Shape]

    @classmethod
    def of(
        cls, source: Source, steps: Sequence[StepLayout], has_step_axis: bool
    ) -> tuple["Stack", list[StepLayout]]:
        """Also gives the steps as they are in the stack, with their axes matched by name."""
        if not steps:
            raise MissingData(
                f"there is no complete step of {source.name!r} to stack. Check the name; to wait "
                "for steps, give their numbers, or `stage.steps(name)`."
            )
        orders = _orders(source.name, steps)
        steps = [_transposed(s, orders[s.number]) if s.number in orders else s for s in steps]
        first = steps[0]
        stated: dict[str, StepLayout] = {}
        units_keys = list(filter(is_units_key, keys_of(steps)))
        for step in steps:
            if (step.shape, step.dtype) != (first.shape, first.dtype):
                raise UnequalSteps(
                    f"the steps of {source.name!r} cannot be stacked: step {first.number} has "
                    f"shape {first.shape} and dtype {first.dtype}, but step {step.number} has "
                    f"{step.shape} and {step.dtype}. Give one step, or a list of like ones."
                )
            for key in filter(step.attrs.__contains__, units_keys):
                if (other := stated.setdefault(key, step)).attrs[key] != step.attrs[key]:
                    raise _unequal_error(source.name, key, other, step)
        numbers = tuple(step.number for step in steps)
        return cls(source, numbers, has_step_axis, first.shape, first.dtype, orders), steps

    @property
    def shape(self) -> Shape:
        return (len(self.steps),) * self.has_step_axis + self.step_shape

    def only(self, start: int, stop: int) -> "Stack":
        """The stack of the steps at positions `start` to `stop`."""
        steps = self.steps[start:stop]
        orders = {step: self.orders[step] for step in steps if step in self.orders}
        return replace(self, steps=steps, orders=orders)

    def __getitem__(self, index: Index) -> NDArray[Any]:
        """`index` has an item for each axis."""
        which, box = (index[0], index[1:]) if self.has_step_axis else (0, index)
        shape = np.broadcast_to(False, self.step_shape)[box].shape
        if not isinstance(which, slice):
            return self._read(self.steps[which], box, shape)
        steps = self.steps[which]
        if len(steps) == 1:
            return self._read(steps[0], box, shape)[np.newaxis]
        if steps and not self.orders:
            return self._checked(self.source.read_steps(steps, box), steps[0], (len(steps), *shape))
        result = np.empty((len(steps), *shape), self.dtype)
        for position, step in enumerate(steps):
            result[position] = self._read(step, box, shape)
        return result

    def _read(self, step: int, box: Index, shape: Shape) -> NDArray[Any]:
        if order := self.orders.get(step):
            array = self.source.read(step, tuple(box[at] for at in np.argsort(order)))
            left = [axis for axis, item in zip(order, box, strict=True) if isinstance(item, slice)]
            array = array.transpose([sorted(left).index(axis) for axis in left])
        else:
            array = self.source.read(step, box)
        return self._checked(array, step, shape)

    def _checked(self, array: NDArray[Any], step: int, shape: Shape) -> NDArray[Any]:
        if (array.shape, array.dtype) != (shape, self.dtype):
            raise replaced_error(self.source.name, step)
        return array


class Chunk:
    """Some elements of a stack, and the host that holds them."""

    def __init__(self, stack: Stack, picked: tuple[int | range, ...], host: str) -> None:
        self.stack, self.picked, self.host = stack, picked, host

    def narrowed(self, index: Index) -> "Chunk":
        """`index` has an item for each axis that is left."""
        items = iter(index)
        picked = tuple(at[next(items)] if isinstance(at, range) else at for at in self.picked)
        return Chunk(self.stack, picked, self.host)

    def read(self) -> NDArray[Any]:
        return self.stack[tuple(map(_as_item, self.picked))]


def _as_item(at: int | range) -> int | slice:
    if not isinstance(at, range):
        return at
    return slice(at.start, at.stop if at.stop >= 0 else None, at.step) if at else slice(0, 0)
