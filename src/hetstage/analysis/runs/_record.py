"""Reads a run's folder, including that of a run that is still going on or was killed."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from rich.text import Text

from hetstage.analysis.runs._trace import CALLS, OUTSIDE, read_trace
from hetstage.base import paths
from hetstage.base.locks import is_locked
from hetstage.errors import WorkflowError
from hetstage.workflow.launch.outcome import first_cause, resume_hint, unfinished_tasks
from hetstage.workflow.launch.summary import Summary, read_summary
from hetstage.workflow.plan.run_folder import RunFolder

Span = tuple[float, float]


@dataclass(frozen=True)
class RunRecord:
    """Times are in seconds from the start of the run."""

    folder: Path
    summary: Summary
    settings: dict[str, Any]  #: The resolved workflow.
    rows: pd.DataFrame  #: The trace.
    status: str
    seconds: float

    def of(self, *ops: str) -> pd.DataFrame:
        return self.rows[self.rows["op"].isin(ops)]

    def state(self, task: str) -> str:
        state: str = self.summary["tasks"][task]["status"]
        if self.status != "killed":
            return state
        return {"running": "killed", "waiting": "not started"}.get(state, state)

    def jobs(self, task: str) -> list[Span]:
        """When the task ran."""
        spans = [
            (j["start_seconds"], j["end_seconds"]) for j in self.summary["tasks"][task]["jobs"]
        ]
        return [(start, self.seconds if end is None else end) for start, end in spans]

    def policy(self, variable: str) -> str | None:
        own = self.settings.get("data", {}).get(variable, {}).get("policy")
        policy: str | None = own or self.settings.get("staging", {}).get("policy")
        return policy

    def cause(self) -> list[str]:
        """Why the run ended early: a headline, and then details. Empty if it did not."""
        if self.summary["cause"]:
            launched = {
                name: task for name, task in self.summary["tasks"].items() if task["status"]
            }
            lines = [
                *first_cause(self.summary),
                *unfinished_tasks(self.summary | {"tasks": launched}),
            ]
        elif self.status == "killed":
            lines = [_KILLED]
        else:
            return []
        lines += resume_hint(self.summary)
        return [Text.from_ansi(line).plain for line in "\n".join(lines).splitlines()]


_KILLED = "The launcher was killed, or its host went down, before the run had ended."
_NAME_A_RUN = "Name one that has a summary.json: runs/NAME-TIME."


def read_record(path: Path) -> RunRecord:
    path = paths.expanded(path).absolute()
    if not os.access(path, os.F_OK):
        raise WorkflowError(f"{path} does not exist. {_NAME_A_RUN}")
    folder = RunFolder(path if path.is_dir() else path.parent)
    is_run = folder.resolved.exists() and (path.is_dir() or path == folder.trace)
    if not is_run and not path.is_file():
        raise WorkflowError(f"{path} is not a run's folder. {_NAME_A_RUN}")
    try:
        # Check the lock first, so that a run that ends meanwhile is not taken for killed.
        is_running = is_run and is_locked(folder.lock)
        summary = read_summary(folder) if is_run else None
        settings = folder.settings() if is_run else None
        rows, epoch = read_trace(folder.trace if is_run else path)
    except (OSError, ValueError) as error:
        raise WorkflowError(f"cannot read the run in {folder.path}: {error}") from None
    summary = summary or _bare_summary(folder.path.name if is_run else path.name, is_run)
    summary["run_dir"] = str(folder.path)  # It may have been moved.
    if epoch is not None:
        rows["start"] += epoch - summary.get("epoch", epoch)
    status = summary["status"]
    if status == "running" and not is_running:
        status = "killed"
    work = rows[rows["op"].isin(CALLS)]
    ends = [summary["seconds"], *(work["start"] + work["span"]).nlargest(1)]
    if status == "running" and "epoch" in summary:
        ends.append(time.time() - summary["epoch"])
    summary["tasks"] |= _undeclared_tasks(work[~work["task"].isin(summary["tasks"])])
    return RunRecord(folder.path, summary, settings or {}, rows, status, max(ends))


def _bare_summary(name: str, is_run: bool) -> Summary:
    return {
        "name": name,
        "params": {},
        "status": "running" if is_run else "done",
        "seconds": 0.0,
        "cause": None,
        "service": None,
        "tasks": {},
        "variables": {},
        "stats": {},
        "servers": [],
        "warnings": [],
    }


def _undeclared_tasks(calls: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """The tasks that only the trace knows, as running from their first call to the last."""
    tasks = {}
    for task, own in calls.groupby("task", observed=True):
        start, end = own["start"].min(), (own["start"] + own["span"]).max()
        tasks[task] = {
            "status": "",
            "ranks": own["rank"].nunique() if task == OUTSIDE else int(own["rank"].max()) + 1,
            "jobs": [{"start_seconds": float(start), "end_seconds": float(end)}],
        }
    return tasks
