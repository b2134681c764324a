"""Fingerprints of Python functions for checkpoints, which are the same in every run."""

import argparse
import dataclasses
import datetime
import enum
import functools
import hashlib
import inspect
import numbers
import pathlib
import re
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinMethodType, CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from hetstage.errors import MapReduceError

_PLAIN = (str, bytes, bytearray, numbers.Number, range, slice, type(None), enum.Enum, np.dtype)
_PRINTED = (pathlib.PurePath, datetime.date, datetime.time, datetime.timedelta)


def fingerprint_of(*things: Any) -> str:
    describer = _Describer()
    try:
        text = repr([describer.describe(things), sorted(map(repr, describer.classes.values()))])
    except RecursionError:
        raise MapReduceError(
            "what the mapper or reducer uses is nested too deeply for a checkpoint to compare it. "
            'Name the job yourself, as with version="1".'
        ) from None
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class _Describer:
    """Follows functions into their defaults, closures and globals, and on into their own module."""

    def __init__(self) -> None:
        self._open: set[int] = set()
        self._functions: set[FunctionType] = set()
        self._modules: set[str] = set()
        self._objects: dict[int, Any] = {}
        self.classes: dict[type, Any] = {}

    def describe(self, thing: Any) -> Any:
        if isinstance(thing, _PLAIN + _PRINTED):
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
        if isinstance(thing, np.ndarray | np.generic):
            if thing.dtype.hasobject:
                return self.describe(thing.tolist())
            return [str(thing.dtype), thing.shape, hashlib.sha256(thing.tobytes()).hexdigest()]
        if isinstance(thing, re.Pattern):
            return [thing.pattern, thing.flags]
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_names, self.describe(thing.co_consts)]
        if isinstance(thing, functools.partial):
            return self.describe([thing.func, thing.args, thing.keywords])
        if inspect.ismethod(thing):
            return [self.describe(thing.__func__), self._object(thing.__self__)]
        if isinstance(thing, BuiltinMethodType):
            return [thing.__name__, self.describe(thing.__self__)]
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, staticmethod | classmethod | functools._lru_cache_wrapper):
            return self.describe(thing.__wrapped__)
        if isinstance(thing, property):
            return self.describe(thing.fget)
        if callable(thing) and inspect.ismethod(thing.__call__):
            return self.describe(thing.__call__)
        is_settings = isinstance(thing, argparse.Namespace | SimpleNamespace)
        if (
            is_settings
            or dataclasses.is_dataclass(thing)
            or type(thing).__module__ in self._modules
        ):
            return self._object(thing)
        return getattr(thing, "__name__", type(thing).__name__)

    def _object(self, thing: Any) -> Any:
        if isinstance(thing, type):
            return self._class(thing)
        if id(thing) in self._objects:
            return type(thing).__name__
        self._objects[id(thing)] = thing
        slots = [getattr(thing, name, None) for name in getattr(thing, "__slots__", ())]
        return self.describe([type(thing), getattr(thing, "__dict__", None), slots])

    def _class(self, kind: type) -> str:
        """Describes a class once, separately, so that the order of a set does not matter."""
        if kind.__module__ in self._modules and kind not in self.classes:
            self.classes[kind] = None
            members = [m for m in vars(kind).items() if m[0][:2] != "__" or callable(m[1])]
            self.classes[kind] = self.describe([kind.__name__, kind.__bases__, members])
        return kind.__name__

    def _function(self, function: FunctionType) -> Any:
        if function in self._functions:
            return function.__name__
        self._functions.add(function)
        self._modules.add(function.__module__)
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
