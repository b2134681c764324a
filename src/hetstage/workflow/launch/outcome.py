"""How a run is going or has gone, in words, from its summary."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hetstage.base.text import abridged, listed

_MOST_UNFINISHED = 16
#: A larger ensemble is reported as a whole, and not copy by copy.
_MOST_COPIES = 32
_STATES = ("done", "failed", "stopped", "running", "waiting", "not started")

Summary = dict[str, Any]


def short_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def failure_text(failure: dict[str, Any]) -> str:
    """A summary's failure as text: "rank 2 exited with status 3"."""
    rank, host, text = (failure[key] for key in ("rank", "host", "text"))
    return str(text) if rank is None else f"rank {rank}{f' on {host}' if host else ''} {text}"


def large_ensembles(summary: Summary) -> dict[str, dict[str, Any]]:
    ensembles = summary.get("ensembles", {})  # Summaries of release 0.1 lack it.
    return {name: each for name, each in ensembles.items() if each["copies"] > _MOST_COPIES}


def counts_text(counts: Mapping[str, int]) -> str:
    """How many copies are in each state: "1,200 done, 16 running, 8,784 waiting"."""
    return ", ".join(f"{counts[state]:,} {state}" for state in _STATES if counts.get(state))


class EnsembleProgress:
    """Gives a line for each large ensemble when it starts, and after each tenth of its copies."""

    def __init__(self) -> None:
        self._tenths: dict[str, int] = {}

    def lines(self, summary: Summary) -> Iterator[str]:
        for name, ensemble in large_ensembles(summary).items():
            counts, copies = ensemble["counts"], ensemble["copies"]
            tenths = 10 * (copies - counts.get("waiting", 0) - counts.get("running", 0)) // copies
            if counts.get("waiting") != copies and self._tenths.get(name) != tenths:
                self._tenths[name] = tenths
                yield f"{name}: {counts_text(counts)}"


def tolerated_failures(summary: Summary) -> list[str]:
    """A line for each ensemble that has lost copies within its `max_failures`."""
    return [
        f"{len(failed):,} of the {ensemble['copies']:,} copies of {name!r} failed, within its "
        f"`max_failures` of {ensemble['max_failures']:,}: {listed(failed)}"
        for name, ensemble in summary.get("ensembles", {}).items()
        if (failed := ensemble["tolerated"])
    ]


def unfinished_tasks(summary: Summary) -> list[str]:
    """The tasks that did not finish, but for the one that failed first."""
    large = large_ensembles(summary)
    tolerated = {
        name for each in summary.get("ensembles", {}).values() for name in each["tolerated"]
    }
    lines = [
        f"  {name}: {counts_text(ensemble['counts'])}"
        for name, ensemble in large.items()
        if ensemble["counts"].get("done", 0) + len(ensemble["tolerated"]) < ensemble["copies"]
    ]
    lines += [
        f"  {name}: {failure_text(task['failure']) if task['failure'] else task['status']}"
        for name, task in summary["tasks"].items()
        if task["status"] != "done" and name != summary["cause"]["task"]
        if name not in tolerated and task.get("ensemble") not in large
    ]
    lines = abridged(lines, _MOST_UNFINISHED, "  and {:,} more")
    return ["Taken down with the run:", *lines] if lines else []


def resume_hint(summary: Summary) -> list[str]:
    command = f"hetstage run --resume {shlex.quote(str(short_path(Path(summary['run_dir']))))}"
    return (
        [f"What has finished is kept. To go on from there: {command}"] if summary["service"] else []
    )


def job_counts(task: dict[str, Any], job: dict[str, Any]) -> str:
    """Which job of its task it is, if there are several: " (iteration 2, attempt 1)"."""
    counts = [f"iteration {job['iteration']}"] if task["loop"] else []
    counts += [f"attempt {job['attempt']}"] if job["attempt"] else []
    return f" ({', '.join(counts)})" if counts else ""


def first_cause(summary: Summary) -> list[str]:
    """A headline, then the details."""
    cause = summary["cause"]
    if cause["kind"] == "interrupt":
        return [f"Interrupted by {cause['text']}."]
    if cause["kind"] == "deadlock":
        return [
            "Deadlock: none of these waits can end.",
            *(f"  {line}" for line in cause["text"].splitlines()),
            "Check the names, have a task put before it gets, or change what runs `after` what.",
        ]
    if cause["kind"] == "files":
        return [f"First failure: {cause['text']}"]
    if cause["kind"] == "server":
        lines = [f"First failure: the staging server {cause['text']}"]
    else:
        task = summary["tasks"][cause["task"]]
        counts = job_counts(task, task["jobs"][-1])
        lines = [f"First failure: task {cause['task']!r}{counts} {failure_text(task['failure'])}"]
        if most := summary.get("ensembles", {}).get(task.get("ensemble"), {}).get("max_failures"):
            lines.append(f"That is more than the `max_failures` of {task['ensemble']!r}, {most:,}.")
    if cause["output"]:
        lines += ["Its last output:", *(f"  | {line}" for line in cause["output"])]
    if cause["log"]:
        lines.append(f"Its log: {short_path(Path(summary['run_dir'], cause['log']))}")
    return lines
