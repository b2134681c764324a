"""Runs a workflow from Python, with progress as plain lines, which suit a notebook too."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from hetstage.workflow.launch import runner
from hetstage.workflow.launch.outcome import EnsembleProgress, large_ensembles
from hetstage.workflow.launch.summary import Summary
from hetstage.workflow.plan.loader import WorkflowFile


class _Progress:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._states: dict[str, str] = {}
        self._ensembles = EnsembleProgress()

    def update(self, summary: Summary) -> None:
        if self._quiet:
            return
        if not self._states:
            _say(f"Running {summary['name']} in {summary['run_dir']}")
        stamp, large = f"[{summary['seconds']:7.1f} s]", large_ensembles(summary)
        for line in self._ensembles.lines(summary):
            _say(f"{stamp} {line}")
        for name, task in summary["tasks"].items():
            if (
                task["status"] != self._states.get(name, "waiting")
                and task["ensemble"] not in large
            ):
                _say(f"{stamp} {name} {task['status']}")
            self._states[name] = task["status"]

    def warn(self, text: str) -> None:
        _say(f"warning: {text}", is_error=True)


def _say(text: str, is_error: bool = False) -> None:
    stream = sys.stderr if is_error else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _as_text(name: str, value: object) -> str:
    if value is None or isinstance(value, list | tuple | set | Mapping):
        raise TypeError(f"the parameter {name!r} is {value!r}. Give a number, text or a path.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def launch(
    file: Path | Mapping[str, object],
    params: Mapping[str, object],
    run_dir: str | os.PathLike[str] | None,
    hosts: str | None,
    follow: bool,
    quiet: bool,
    resume: bool,
) -> Summary:
    overrides = {name: _as_text(name, value) for name, value in params.items()}
    folder, progress = None if run_dir is None else Path(run_dir), _Progress(quiet)
    echo = (lambda task, line: _say(f"{task} | {line}")) if follow else None
    if not resume:
        return runner.run(WorkflowFile(file, hosts), overrides, folder, progress, echo)
    if folder is None:
        raise ValueError("resume=True needs the run to go on with. Give its `run_dir`.")
    return runner.resume(folder, file, hosts, overrides, progress, echo)
