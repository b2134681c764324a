"""The record of a variable's steps in a Zarr archive, which is the truth about that variable.

It is the file `steps.jsonl` in the array's folder, where Zarr ignores it, and is only appended to.
The first line has the variable's name and dtype, and its array's metadata. Then comes a line for
each step, once its chunks are written, and a last one if the variable has ended.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from hetstage.archives.model import damaged_error

LOG, METADATA = "steps.jsonl", "zarr.json"
#: The first dimension, and its coordinate.
STEP = "step"


def array_name(variable: str) -> str:
    """xarray opens one group, so all arrays are at the top."""
    name = "".join(quote(letter, safe="") if letter in "/\\%" else letter for letter in variable)
    is_reserved = name in (".", "..", METADATA, STEP) or name.startswith("__")
    return f"%{ord(name[0]):02X}{name[1:]}" if is_reserved else name


class Root(NamedTuple):
    attrs: dict[str, Any]
    #: The metadata of each array that it shows.
    members: dict[str, dict[str, Any]]


def root_of(store: Path) -> Root:
    """Empty if it is no Zarr group."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        root = json.loads((store / METADATA).read_bytes())
        attrs = dict(root["attributes"])
        return Root(attrs, (root.get("consolidated_metadata") or {}).get("metadata", {}))
    return Root({}, {})


def root_attrs(store: Path) -> dict[str, Any]:
    attrs = root_of(store).attrs
    is_copy = any(store.glob(f"*/{METADATA}")) and not any(store.glob(f"*/{LOG}"))
    return {} if is_copy else attrs


class Log:
    """Reads a log incrementally."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / LOG
        #: The size of the lines that have been read.
        self.size_bytes = 0

    def new_lines(self) -> Iterator[dict[str, Any]]:
        """Yields the lines added since the last call. An unfinished last line is left out."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self.size_bytes)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                try:
                    entry = json.loads(line)
                except ValueError:
                    raise damaged_error(self.path, f"at byte {self.size_bytes}") from None
                self.size_bytes += len(line)
                yield entry
