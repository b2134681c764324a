"""Runs as tables, findings and a page. Importing this loads nothing heavy; its functions do.

`_trace` and `_record` read a run's folder, `_tables` and `_timeline` arrange what is there,
`_findings` draws conclusions, and `_page` and `_perfetto` write it out. `_run` joins them.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hetstage.base.extras import needs_analysis
from hetstage.errors import RunFailed

if TYPE_CHECKING:
    from hetstage.analysis.runs._findings import Finding as Finding
    from hetstage.analysis.runs._run import Run as Run


def __getattr__(name: str) -> Any:
    if name not in ("Finding", "Run"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_runs(), name)


def _runs() -> Any:
    with needs_analysis("looking at a run"):
        from hetstage.analysis.runs import _run
    return _run


def load_run(path: str | os.PathLike[str]) -> "Run":
    """What a run has recorded so far, whether it is over, was killed or still goes on.

    Args:
        path: The run's folder, or the file of `serve(trace=...)`.
    """
    loaded: Run = _runs().Run(Path(path))
    return loaded


def run(
    file: str | os.PathLike[str] | Mapping[str, object],
    params: Mapping[str, object] | None = None,
    *,
    run_dir: str | os.PathLike[str] | None = None,
    hosts: str | None = None,
    resume: bool = False,
    follow: bool = False,
    quiet: bool = False,
    check: bool = True,
) -> "Run":
    """Run a workflow to its end, as `hetstage run` does, and load the results.

    An interrupt stops the tasks, and is then raised as `KeyboardInterrupt`.

    Args:
        file: A workflow file, or a dict of what one would hold, whose paths start from here.
        params: Values for the file's `params`.
        run_dir: The run's folder; by default `runs/NAME-TIME`.
        hosts: As `--hosts`.
        resume: Go on with the run in `run_dir`, as `--resume` does.
        follow: Print the tasks' output as well as log it.
        quiet: Print no progress. Warnings are still printed.
        check: Raise `RunFailed` if the run fails.
    """
    _runs()  # Report a missing package before the run, not after it.
    from hetstage.analysis.runs._launch import launch

    workflow = file if isinstance(file, Mapping) else Path(file)
    summary = launch(workflow, params or {}, run_dir, hosts, follow, quiet, resume)
    if summary["status"] == "interrupted":
        raise KeyboardInterrupt(f"the run was stopped. Its results are in {summary['run_dir']}")
    loaded = load_run(summary["run_dir"])
    if check and loaded.status != "done":
        raise RunFailed(loaded.cause or f"the run in {loaded.path} did not finish.", loaded)
    return loaded
