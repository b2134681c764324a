"""A run's progress: live tables on a terminal, and plain lines anywhere else."""

import itertools
import os
import sys
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from hetstage.base.sizes import format_size
from hetstage.base.text import abridged, counted
from hetstage.cli import workflows
from hetstage.workflow.launch import outcome
from hetstage.workflow.launch.missed_steps import missed_steps
from hetstage.workflow.launch.summary import Summary

_STYLES = {"running": "cyan", "done": "green", "failed": "bold red", "stopped": "yellow"}
#: A larger ensemble has one row.
_MOST_COPIES = 8
_MOST_VARIABLES = 16
_TOTALS = ("steps_complete", "steps_held", "bytes_put")
_MOST_MISSED_LINES = 8
_FIRST_HEARTBEAT_SECONDS = 30.0
_LONGEST_HEARTBEAT_SECONDS = 600.0


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Lets the run go on when nobody reads its output."""
        self.quiet = True
        # Python flushes at exit, and a failure there would become the exit status.
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), self.file.fileno())


class Display:
    """An observer of a run. Text from workflows and tasks is never read as markup."""

    def __init__(self) -> None:
        self._out = _Console(soft_wrap=True, width=None if sys.stdout.isatty() else 120)
        self._err = _Console(soft_wrap=True, stderr=True)
        self._live: Live | None = None
        if self._out.is_interactive and sys.stdout.isatty():
            self._live = Live(
                console=self._out, auto_refresh=False, transient=True, redirect_stderr=False
            )
        #: For each task, how many starts and ends of its jobs have been printed.
        self._printed_events: dict[str, int] = {}
        self._unstarted: set[str] = set()
        self._ensembles = outcome.EnsembleProgress()
        self._has_cause = False
        self._heartbeat = _FIRST_HEARTBEAT_SECONDS

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()

    def update(self, summary: Summary) -> None:
        if not self._printed_events:
            self._begin(summary)
        if summary["cause"] and not self._has_cause and summary["status"] == "running":
            self._has_cause = True
            self._print(f"Stopping. {outcome.first_cause(summary)[0]}", "yellow")
        if self._live:
            with suppress(OSError):  # The terminal may have hung up.
                self._live.start()
                self._live.update(_tables(summary), refresh=True)
        else:
            self._print_changes(summary)

    def warn(self, text: str) -> None:
        self._print(
            f"warning: {text}", "yellow", is_error=not self._live or not sys.stderr.isatty()
        )

    def echo(self, task: str, line: str) -> None:
        self._print(f"{task} | {line}")

    def print_result(self, summary: Summary) -> None:
        with suppress(OSError):
            for parts in self._out.render_lines(_tables(summary), pad=False):
                text = Text.assemble(*((part.text, part.style or "") for part in parts))
                text.rstrip()
                self._out.print(text)
        for line in (
            *missed_steps(summary, _MOST_MISSED_LINES),
            *outcome.tolerated_failures(summary),
        ):
            self._print(line, "yellow")
        folder = outcome.short_path(Path(summary["run_dir"]))
        if not summary["cause"]:
            self._print(f"Done in {workflows.duration(_elapsed(summary))}: {folder}", "bold green")
            return
        headline, *details = outcome.first_cause(summary)
        for line in (*outcome.resume_hint(summary), *outcome.unfinished_tasks(summary)):
            self._print(line, is_error=True)
        self._print(headline, "bold red", is_error=True)
        for line in details:
            self._print(line, is_error=True)

    def _begin(self, summary: Summary) -> None:
        verb, since = (
            "Resuming" if summary["resumed"] else "Running",
            max(summary["resumed"], default=-1),
        )
        self._print(f"{verb} {summary['name']} in {outcome.short_path(Path(summary['run_dir']))}")
        large = outcome.large_ensembles(summary)
        skipped: Counter[str] = Counter()
        for name, task in summary["tasks"].items():
            past = [job for job in task["jobs"] if job["start_seconds"] <= since]
            past = past[:-1] if past and past[-1]["status"] == "running" else past
            self._printed_events[name] = 2 * len(past)
            finished = sum(job["status"] == "done" for job in past)
            if finished and task["ensemble"] in large:
                skipped[task["ensemble"]] += finished
            elif finished:
                what = counted(finished, "iteration") + " of " if task["loop"] else ""
                self._print(f"Skipping {what}{name}, done before")
        for name, count in skipped.items():
            self._print(f"Skipping {counted(count, 'job')} of {name}, done before")

    def _print(self, text: str, style: str = "", is_error: bool = False) -> None:
        with suppress(OSError):
            (self._err if is_error else self._out).print(Text(_plain(text), style))

    def _print_changes(self, summary: Summary) -> None:
        stamp = f"[{workflows.duration(_elapsed(summary)):>8}]"
        ends: list[str] = []
        starts = [f"{stamp} {line}" for line in self._ensembles.lines(summary)]
        large = outcome.large_ensembles(summary)
        for name, task in summary["tasks"].items():
            if task["ensemble"] in large:
                continue
            for event in range(self._printed_events[name], 2 * len(task["jobs"])):
                job = task["jobs"][event // 2]
                subject = f"{stamp} {name}{outcome.job_counts(task, job)}"
                if event % 2 == 0:
                    starts.append(f"{subject} started, {counted(task['ranks'], 'rank')}")
                elif job["status"] != "running":
                    why = f": {outcome.failure_text(job['failure'])}" if job["failure"] else ""
                    is_new = event > self._printed_events[name]
                    (starts if is_new else ends).append(f"{subject} {job['status']}{why}")
            self._printed_events[name] = 2 * len(task["jobs"]) - (task["status"] == "running")
            if task["status"] == "not started" and name not in self._unstarted:
                self._unstarted.add(name)
                starts.append(f"{stamp} {name} not started")
        for line in (*ends, *starts):
            self._print(line)
        if _elapsed(summary) >= self._heartbeat:
            self._heartbeat += min(self._heartbeat, _LONGEST_HEARTBEAT_SECONDS)
            steps = [
                f"{name}: {counted(variable['steps_complete'], 'step')}"
                for name, variable in list(_variable_rows(summary).items())[:_MOST_VARIABLES]
            ]
            self._print(f"{stamp} {', '.join([*steps, _memory(summary['stats'])])}")


def _elapsed(summary: Summary) -> float:
    return float(summary["seconds"] - max(summary["resumed"], default=0))


def _plain(text: str) -> str:
    """Without a task's escape sequences, and bytes of paths that are not UTF-8."""
    return Text.from_ansi(text.encode(errors="replace").decode()).plain


def _table(*headers: str, right: range) -> Table:
    columns = [
        Column(header, justify="right" if i in right else "left", no_wrap=True)
        for i, header in enumerate(headers)
    ]
    columns[-1].ratio = 1
    return Table(*columns, box=None, header_style="dim", pad_edge=False, expand=True)


def _size(size_bytes: int) -> str:
    return format_size(size_bytes) if size_bytes else "-"


def _rows(tasks: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The tasks with a `label` for their status, and each large ensemble as one."""
    sizes = Counter(task["ensemble"] for task in tasks.values() if task["ensemble"])
    groups: dict[str, list[dict[str, Any]]] = {}
    for name, task in tasks.items():
        is_folded = sizes[task["ensemble"]] > _MOST_COPIES
        groups.setdefault(f"{task['ensemble']}.*" if is_folded else name, []).append(task)
    return {
        name: _ensemble_row(group) if group[1:] else _row(group[0])
        for name, group in groups.items()
    }


def _row(task: dict[str, Any]) -> dict[str, Any]:
    label, jobs = task["status"], task["jobs"]
    if task["loop"] and jobs:
        label += f" {jobs[-1]['iteration'] + 1}/{task['iterations']}"
    if jobs and jobs[-1]["attempt"]:
        label += f", attempt {jobs[-1]['attempt']}"
    return task | {"label": label}


def _ensemble_row(copies: list[dict[str, Any]]) -> dict[str, Any]:
    states = Counter(task["status"] for task in copies)
    # The one that most needs looking at.
    shown = min(copies, key=lambda task: (task["status"] != "failed", task["status"] != "running"))
    totals = {key: sum(task[key] for task in copies) for key in ("ranks", "put_bytes", "get_bytes")}
    spans = [(t["start_seconds"], t["seconds"]) for t in copies if t["seconds"] is not None]
    seconds = max(map(sum, spans)) - min(spans)[0] if spans else None
    label = outcome.counts_text(states)
    return shown | totals | {"seconds": seconds, "label": label}


def _variable_rows(summary: Summary) -> dict[str, dict[str, Any]]:
    """The variables, with those that the copies of a large ensemble have one each of as one."""
    large, rows = outcome.large_ensembles(summary), dict[str, dict[str, Any]]()
    for name, variable in summary["variables"].items():
        if not large or not (family := _family(name, variable, large)):
            rows[name] = variable
            continue
        row = rows.setdefault(family, dict.fromkeys(_TOTALS, 0) | {"readers": {}})
        for key in _TOTALS:
            row[key] += variable[key]
    return rows


def _family(name: str, variable: dict[str, Any], ensembles: Container[str]) -> str | None:
    """Such as `u*` for `u7`, if `sim.7` is its first writer or reader."""
    for task in *variable["writers"][:1], *itertools.islice(variable["readers"], 1):
        ensemble, _, number = task.rpartition(".")
        if ensemble in ensembles and number in name:
            before, _, after = name.rpartition(number)
            return f"{before}*{after}"
    return None


def _tables(summary: Summary) -> Group:
    tasks = _table("task", "ranks", "status", "time", "put", "got", "output", right=range(3, 6))
    for name, task in _rows(summary["tasks"]).items():
        tasks.add_row(
            Text(name),
            str(task["ranks"]),
            Text(task["label"], _STYLES.get(task["status"], "dim")),
            "-" if task["seconds"] is None else workflows.duration(task["seconds"]),
            _size(task["put_bytes"]),
            _size(task["get_bytes"]),
            Text(_plain(task["last_line"]), "dim"),
        )
    variables = _table("variable", "steps", "held", "put", "readers at", right=range(1, 4))
    rows = _variable_rows(summary)
    for name, variable in list(rows.items())[:_MOST_VARIABLES]:
        readers = (_reader(*reader) for reader in variable["readers"].items())
        variables.add_row(
            Text(name),
            str(variable["steps_complete"]),
            str(variable["steps_held"]),
            _size(variable["bytes_put"]),
            Text(", ".join(abridged(readers, _MOST_COPIES))),
        )
    if (more := len(rows) - _MOST_VARIABLES) > 0:
        variables.add_row(Text(f"and {more} more", "dim"))
    middle: list[str | Table] = ["", variables] if summary["variables"] else []
    return Group("", tasks, *middle, "", Text(_memory(summary["stats"]), "dim"))


def _reader(task: str, reader: dict[str, Any]) -> str:
    skipped = f" ({reader['skipped']} skipped)" if reader["skipped"] else ""
    return f"{task} {'-' if reader['reached'] is None else reader['reached']}{skipped}"


def _memory(stats: dict[str, int]) -> str:
    if not stats:
        return "staging: no figures"
    text = "staging: {resident_bytes} of {memory_bytes} in memory, peak {peak_resident_bytes}"
    if stats["peak_spilled_bytes"]:
        text += "; {spilled_bytes} spilled, peak {peak_spilled_bytes}"
    return text.format_map({key: format_size(value) for key, value in stats.items()})
