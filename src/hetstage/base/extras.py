"""Imports of what only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial


def missing(extra: str, what: str, package: str | None) -> str:
    return f"{what} needs {package}, which is not installed. Run: pip install 'hetstage[{extra}]'"


@contextmanager
def needs(extra: str, what: str) -> Iterator[None]:
    """Around imports: a missing package raises an error that says how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(missing(extra, what, error.name), name=error.name) from None


needs_analysis = partial(needs, "analysis")
