"""Reorganization plugins: pure functions of a box, which readers name as a layout.

Every server looks for them, so this imports no NumPy, which would double the time of its start.
"""

import hashlib
import inspect
import os
import runpy
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

__all__ = ["reorg"]

RESERVED_NAMES = frozenset({"C", "c", "F", "f", "soa"})
ENTRY_POINT_GROUP = "hetstage.reorgs"

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Plugin:
    name: str
    function: Callable[..., Any]
    keywords: frozenset[str]  # Which of `box` and `shape` it takes.
    digest: str  # The same in two processes only if their definitions are.


_defined: dict[str, Plugin] = {}
# What a service's file defines belongs to that service, not to the whole process.
_registry: ContextVar[dict[str, Plugin]] = ContextVar("plugins", default=_defined)
_loading = threading.RLock()


def reorg(name: str) -> Callable[[Function], Function]:
    """Register a function as the layout `name`.

    It gets the requested box as a C-ordered array of its own, and returns any array. If it has
    parameters named `box` or `shape`, it is also told the box, as a slice for each axis, and the
    shape of the whole array. Its result may be cached, so it must depend on nothing else.
    """
    if not isinstance(name, str):
        raise TypeError('a plugin needs a name. Write @hs.reorg("name").')
    if not name or not name.isprintable() or name in RESERVED_NAMES:
        raise ValueError(f'{name!r} cannot name a plugin. Use any text but "C", "F" and "soa".')

    def register(function: Function) -> Function:
        _registry.get()[name] = _plugin(name, function, _running_module())
        return function

    return register


def _plugin(name: str, function: Callable[..., Any], module_file: str) -> Plugin:
    if not callable(function):
        raise TypeError(f"plugin {name!r} must be a function, not {type(function).__name__}.")
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # Some of NumPy's functions have none.
        parameters = {}  # type: ignore[assignment]
    keywords = frozenset({"box", "shape"} & set(list(parameters)[1:]))
    try:
        digest = hashlib.sha256(Path(module_file).read_bytes()).hexdigest()
    except OSError:  # Typed into a notebook or a prompt.
        digest = uuid.uuid4().hex
    return Plugin(name, function, keywords, digest)


def _running_module() -> str:
    """The file whose top-level code has led to this call, and so decides what is defined."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""


@contextmanager
def _defining(found: dict[str, Plugin]) -> Iterator[None]:
    """Collect what is registered meanwhile, apart from the process' own plugins."""
    token = _registry.set(found)
    try:
        yield
    finally:
        _registry.reset(token)


def load_file(path: Path) -> dict[str, Plugin]:
    """Run a file, which may import those beside it, and return the plugins that it defines."""
    found: dict[str, Plugin] = {}
    with _loading, _defining(found):
        sys.path.insert(0, str(path.parent))
        try:
            runpy.run_path(str(path), run_name=f"hetstage_plugins_{uuid.uuid4().hex}")
        finally:
            sys.path.remove(str(path.parent))
    return found


@cache
def installed() -> dict[str, Plugin]:
    """The plugins of installed packages. An entry point is a function, or a module of plugins."""
    from importlib.metadata import entry_points  # Slow to import, and rarely needed.

    found: dict[str, Plugin] = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            with _defining(found):
                loaded = entry.load()
            if callable(loaded):
                file = getattr(sys.modules[entry.module], "__file__", None) or ""
                found.setdefault(entry.name, _plugin(entry.name, loaded, file))
        except Exception as error:
            warnings.warn(f"the plugin {entry.value} is not available: {error!r}", stacklevel=2)
    return found


class Catalog:
    """The plugins that one stage can name: the process' own, its service's, then installed ones."""

    def __init__(self, service_files: Mapping[str, bytes] | None = None) -> None:
        self._files = service_files or {}
        self._loaded: dict[bytes, dict[str, Plugin]] = {}

    def find(self, name: str) -> Plugin | None:
        """None if only the service can run it. Raises ValueError if nobody can."""
        if name in _defined:
            return _defined[name]
        if file := self._files.get(name):
            return self._load(file).get(name)
        if name in installed() or name in self._files:
            return installed().get(name)
        names = sorted({*_defined, *self._files, *installed()})
        known = "".join(f', "{other}"' for other in names)
        raise ValueError(
            f'layout {name!r} is unknown. Use "C", "F", "soa"{known} or a tuple of axes, '
            "or define it with @hs.reorg."
        )

    def _load(self, file: bytes) -> dict[str, Plugin]:
        with _loading:
            if file not in self._loaded:
                try:
                    self._loaded[file] = load_file(Path(os.fsdecode(file)))
                except Exception:  # It needs what only the service has, which then runs it.
                    self._loaded[file] = {}
            return self._loaded[file]
