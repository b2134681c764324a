"""A run's results, as users see them."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from hetstage.analysis.runs import _page
from hetstage.analysis.runs._findings import Finding, find
from hetstage.analysis.runs._formatting import duration
from hetstage.analysis.runs._perfetto import perfetto_text
from hetstage.analysis.runs._record import read_record
from hetstage.analysis.runs._tables import Tables, with_plain_text
from hetstage.errors import WorkflowError


class Run:
    """What a run had recorded when it was loaded. Get one from `hs.run` or `hs.load_run`.

    Times are in seconds from the run's start. Changing a table changes nothing else.
    """

    def __init__(self, path: Path) -> None:
        record = read_record(path)
        self._tables = Tables(record)
        self.path: Path = record.folder
        self.name: str = record.summary["name"]
        self.params: dict[str, str] = record.summary["params"]
        #: "done", "failed", "interrupted", "running" or "killed".
        self.status: str = record.status
        self.seconds: float = record.seconds
        #: Why it ended early, with the last output of the task that failed first.
        self.cause: str | None = "\n".join(record.cause()) or None
        #: The contents of summary.json.
        self.summary: dict[str, Any] = record.summary

    @cached_property
    def tasks(self) -> pd.DataFrame:
        """For each task, its outcome, what it moved, and where its ranks' time went."""
        return with_plain_text(self._tables.tasks)

    @cached_property
    def variables(self) -> pd.DataFrame:
        """For each variable, how much was moved, and how fast."""
        return with_plain_text(self._tables.variables)

    @cached_property
    def transfers(self) -> pd.DataFrame:
        """Every put and get that went well."""
        return with_plain_text(self._tables.transfers)

    @cached_property
    def waits(self) -> pd.DataFrame:
        """The wait of every call, and what it was for."""
        return with_plain_text(self._tables.waits)

    @cached_property
    def holds(self) -> pd.DataFrame:
        """When a reader's queue, or a lack of memory, held a writer back."""
        return with_plain_text(self._tables.holds)

    @cached_property
    def conversions(self) -> pd.DataFrame:
        """Every change of layout and run of a plugin, in a reader or in a server."""
        return with_plain_text(self._tables.conversions)

    @cached_property
    def memory(self) -> pd.DataFrame:
        """Each server's use of memory and disk, which holds until its next line."""
        return with_plain_text(self._tables.memory)

    @cached_property
    def findings(self) -> list[Finding]:
        """What held the run up, and what to change; the costliest first."""
        return find(self._tables)

    def report(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write the self-contained page, by default to `report.html` in the run's folder."""
        return self._write(path, "report.html", [_page.report(self._tables, self.findings)])

    def to_perfetto(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write the trace for Perfetto, by default to `perfetto.json` in the run's folder."""
        return self._write(path, "perfetto.json", perfetto_text(self._tables))

    def _write(self, path: str | os.PathLike[str] | None, name: str, text: Iterable[str]) -> Path:
        file = self.path if path is None else Path(path)
        file = file / name if file.is_dir() else file
        try:
            with file.open("w", encoding="utf-8", errors="replace") as stream:
                stream.writelines(text)
        except OSError as error:
            remedy = "Name another place for it."
            raise WorkflowError(f"cannot write {file}: {error.strerror}. {remedy}") from None
        return file

    def __repr__(self) -> str:
        return f"<Run {self.name!r}: {self.status}, {duration(self.seconds)}, in {self.path}>"

    def _repr_html_(self) -> str:
        return _page.digest(self._tables, self.findings)


__all__ = ["Finding", "Run"]
