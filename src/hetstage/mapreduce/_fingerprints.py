"""What a checkpoint knows Python functions by. It is the same in every run of the same program."""

import functools
import hashlib
import inspect
import pathlib
import re
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_PLAIN = (str, bytes, bytearray, int, float, complex, range, type(None), np.dtype, pathlib.PurePath)


def fingerprint_of(*things: Any) -> str:
    return hashlib.sha256(repr(_Describer().describe(things)).encode()).hexdigest()[:32]


class _Describer:
    """Follows functions into their defaults, closures and globals, and on into their own module."""

    def __init__(self) -> None:
        self._open: set[int] = set()
        self._functions: set[FunctionType] = set()

    def describe(self, thing: Any) -> Any:
        if isinstance(thing, _PLAIN):
            return repr(thing)
        if id(thing) in self._open:
            return "itself"
        self._open.add(id(thing))
        try:
            return self._parts(thing)
        finally:
            self._open.remove(id(thing))

    def _parts(self, thing: Any) -> Any:
        if isinstance(thing, tuple | list | dict):
            return list(map(self.describe, thing.items() if isinstance(thing, dict) else thing))
        if isinstance(thing, set | frozenset):
            return sorted(repr(self.describe(item)) for item in thing)
        if isinstance(thing, np.ndarray | np.generic) and not thing.dtype.hasobject:
            return [str(thing.dtype), thing.shape, hashlib.sha256(thing.tobytes()).hexdigest()]
        if isinstance(thing, re.Pattern):
            return [thing.pattern, thing.flags]
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_names, self.describe(thing.co_consts)]
        if isinstance(thing, functools.partial):
            return self.describe([thing.func, thing.args, thing.keywords])
        if inspect.ismethod(thing):
            return self.describe([thing.__func__, getattr(thing.__self__, "__dict__", None)])
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if callable(thing) and inspect.ismethod(thing.__call__):
            return self.describe(thing.__call__)
        return getattr(thing, "__name__", type(thing).__name__)

    def _function(self, function: FunctionType) -> Any:
        if function in self._functions:
            return function.__name__
        self._functions.add(function)
        used: list[Any] = [function.__code__, function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is still empty.
                used.append(cell.cell_contents)
        for name in _names_in(function.__code__):
            found = function.__globals__.get(name)
            is_foreign = inspect.isfunction(found) and found.__module__ != function.__module__
            used.append(name if is_foreign else found)
        return self.describe(used)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
