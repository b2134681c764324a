"""Imports of what only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_analysis(what: str) -> Iterator[None]:
    """Around imports: a missing package raises an error that says how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{what} needs {error.name}, which is not installed. "
            "Run: pip install 'hetstage[analysis]'",
            name=error.name,
        ) from None
