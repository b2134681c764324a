"""Packages that load a public name at its first use.

`hetstage exec` starts in every rank, and could not afford NumPy or even `typing`. So the modules
that it loads define their own `TYPE_CHECKING`, which type checkers take for true.
"""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence


def exports(
    package: str, modules: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`, given the names that each of its modules has."""
    homes = {name: module for module, names in modules.items() for name in names}
    loaded = vars(sys.modules[package])

    def load(name: str) -> object:
        if name in modules:
            return importlib.import_module(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        loaded[name] = getattr(load(homes[name]), name)
        return loaded[name]

    return load, lambda: sorted({*loaded, *homes})
