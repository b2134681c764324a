"""What `ls` and `status` find and print for a run's folder."""

from contextlib import closing, suppress
from typing import Any

from hetstage.base.locks import is_locked
from hetstage.base.sizes import format_size
from hetstage.base.text import abridged
from hetstage.cli import listings
from hetstage.errors import ServiceUnavailable, StageTimeout, WorkflowError
from hetstage.service.control import Control
from hetstage.workflow.launch import outcome, stalls
from hetstage.workflow.launch.summary import Summary, read_summary
from hetstage.workflow.plan.run_folder import RunFolder

LIVE = ("starting", "running")

_MOST_PIDS = 8
_MOST_FAILURES = 32
#: How long the servers may take to answer. `status` is useful without them.
_LS_SECONDS, _STATUS_SECONDS = 10, 2


def variables(folder: RunFolder, name: str | None) -> list[dict[str, Any]]:
    """The run's staged variables. On a persistent service, they may outlast it."""
    summary = _summary(folder)
    state = _state(folder, summary)
    if state not in LIVE and not (summary and summary["service"]):
        raise ServiceUnavailable(
            f"the run in {folder.path} is over ({state}), and has nothing staged. "
            f"See `hetstage report {folder.path}`."
        )
    return listings.variables(_ask(folder, _LS_SECONDS, details=True, steps_of=name))


def status(folder: RunFolder) -> dict[str, Any]:
    """The tasks are as the launcher last wrote them, so they show even if no server answers."""
    summary = _summary(folder)
    state, found = _state(folder, summary), None
    if state == "running":
        with suppress(ServiceUnavailable, StageTimeout):
            found = _ask(folder, _STATUS_SECONDS)
    keys = ("status", "ranks", "hosts", "processes", "failure", "ensemble")
    tasks = {
        name: {key: task.get(key) for key in keys}
        for name, task in (summary["tasks"] if summary else {}).items()
    }
    return {
        "state": state,
        "folder": str(folder.path),
        "ensembles": (summary or {}).get("ensembles", {}),
        "tasks": tasks,
        "stats": found and found["stats"],
        "variables": found and listings.held_variables(found),
        "waits": found and listings.waits(found),
    }


def status_text(report: dict[str, Any]) -> str:
    state = {"killed": "has lost its launcher", "failed": "has failed"}.get(report["state"])
    lines = [f"The run in {report['folder']} {state or 'is ' + report['state']}."]
    large = outcome.large_ensembles(report)
    lines += [f"{name}: {outcome.counts_text(each['counts'])}" for name, each in large.items()]
    rows = [
        row
        for name, task in report["tasks"].items()
        if task["ensemble"] not in large or task["status"] == "running"
        for row in _rows(name, task)
    ]
    if rows:
        lines.append(listings.table(["TASK", "STATUS", "HOST", "RANKS", "PIDS"], rows))
    failures = {name: task["failure"] for name, task in report["tasks"].items() if task["failure"]}
    lines += abridged(
        (f"{n}: {outcome.failure_text(x)}" for n, x in failures.items()), _MOST_FAILURES
    )
    if stats := report["stats"]:
        used, bound = (format_size(stats[key]) for key in ("resident_bytes", "memory_bytes"))
        lines.append(f"Staged: {used} of {bound} in memory. Variables: {report['variables']}.")
        lines += stalls.wait_lines(report["waits"]) or ["Nothing waits in staging."]
    elif report["state"] == "running":
        lines.append("Its servers do not answer: they are stalled, or out of this host's reach.")
    return "\n".join(lines)


def _ask(folder: RunFolder, seconds: float, **wanted: Any) -> dict[str, Any]:
    with closing(Control(str(folder.path), seconds, is_brief=True)) as control:
        return control.status(**wanted)


def _summary(folder: RunFolder) -> Summary | None:
    try:
        return read_summary(folder)
    except (OSError, ValueError) as error:
        raise WorkflowError(f"cannot read the run in {folder.path}: {error}") from None


def _state(folder: RunFolder, summary: Summary | None) -> str:
    if summary and summary["status"] != "running":
        return str(summary["status"])
    if not is_locked(folder.lock):
        return "killed" if summary else "failed"
    return "running" if summary else "starting"


def _rows(name: str, task: dict[str, Any]) -> list[list[str]]:
    """One for each host, with its pids in the order of their ranks."""
    rows = []
    for host, ranks in task["hosts"].items():
        pids = [str(each["pid"]) for each in task["processes"] or [] if each["host"] == host]
        pids[_MOST_PIDS:] = ["..."] * (len(pids) > _MOST_PIDS)
        rows.append([name, task["status"], host, str(ranks), " ".join(pids)])
    return rows
