"""Reads the servers' traces, also while they are being written."""

import io
import re
from pathlib import Path

import pandas as pd

from hetstage.errors import WorkflowError

VERSION = 2

#: In place of the task, for clients from outside the workflow.
OUTSIDE = "(outside)"

PUTS = ("put", "reserve")
GETS = ("get", "view")
CALLS = (*PUTS, *GETS, "steps", "info")

_TYPES = {
    **dict.fromkeys(("task", "op", "variable", "layout", "box", "detail", "error"), "category"),
    **dict.fromkeys(("rank", "step", "bytes", "fetched", "server"), "int64"),
    **dict.fromkeys(("start", "wait", "copy", "convert", "span"), "float64"),
    **dict.fromkeys(("count", "steps"), "int64"),
}
#: The columns that version 1 lacks, as each of its rows is for one event.
_SINGLE = {"count": 1, "steps": 1, "span": 0.0}
_HEADING = re.compile(rb"(?:\xef\xbb\xbf)?# hetstage trace (\d+)(?: epoch ([\d.]+))?")


def read_trace(path: Path) -> tuple[pd.DataFrame, float | None]:
    """The rows in the order of their starts, and time 0 in seconds since 1970, if there are any.

    Until a run has ended, each server but the first has a file of its own. A row `is_summed` if
    it stands for several calls. Every row ends `span` after its start.
    """
    files = [
        file
        for file in sorted(path.parent.iterdir())
        if re.fullmatch(rf"{re.escape(path.name)}(\.\d+)?", file.name)
    ]
    parts = [part for file in files if (part := _split(file))]
    header = parts[0][1] if parts else ",".join(_TYPES).encode() + b"\n"
    absent = {} if b",count" in header else _SINGLE
    try:
        rows = pd.read_csv(
            io.BytesIO(b"".join([header, *(lines for _, _, lines in parts)])),
            dtype=_TYPES,
            usecols=[name for name in _TYPES if name not in absent],
            na_filter=False,  # A variable may be called "NA".
            encoding_errors="replace",
        )
    except ValueError as error:
        cause = f"{path} is damaged: {str(error).strip()}"
        raise WorkflowError(f"{cause}. Remove it to see the run without its trace.") from None
    rows = rows.assign(**absent)
    rows["is_summed"] = rows["count"] > 1
    rows["span"] = rows["span"].clip(lower=rows["wait"] + rows["copy"])
    rows["task"] = rows["task"].cat.rename_categories({"": OUTSIDE})
    rows = rows.sort_values("start", kind="stable", ignore_index=True)
    return rows, parts[0][0] if parts else None


def _split(file: Path) -> tuple[float, bytes, bytes] | None:
    """A file's time 0, its header and its whole lines; None if it has not got that far."""
    try:
        content = file.read_bytes()
    except FileNotFoundError:  # It has just been joined to the first.
        return None
    first, _, rest = content.partition(b"\n")
    header, newline, lines = rest.partition(b"\n")
    if not newline and b"# hetstage trace".startswith(first[:16].rstrip(b"\0")):
        return None
    heading = _HEADING.match(first)
    if not heading:
        raise WorkflowError(f"{file} is not a trace of hetstage's. Name a run's folder.")
    if not 1 <= int(heading[1]) <= VERSION:
        cause = f"{file} is of format {int(heading[1])}, and this hetstage reads 1 to {VERSION}"
        raise WorkflowError(f"{cause}. Use the version that wrote it.")
    return float(heading[2] or 0), header + newline, lines[: lines.rfind(b"\n") + 1]
