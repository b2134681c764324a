"""How a run has gone wrong, in words, from its summary."""

import shlex
from pathlib import Path
from typing import Any

from hetstage.base.text import abridged

_MOST_UNFINISHED = 16

Summary = dict[str, Any]


def short_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def failure_text(failure: dict[str, Any]) -> str:
    """A summary's failure as text: "rank 2 exited with status 3"."""
    rank, host, text = (failure[key] for key in ("rank", "host", "text"))
    return str(text) if rank is None else f"rank {rank}{f' on {host}' if host else ''} {text}"


def unfinished_tasks(summary: Summary) -> list[str]:
    """The tasks that did not finish, but for the one that failed first."""
    lines = [
        f"  {name}: {failure_text(task['failure']) if task['failure'] else task['status']}"
        for name, task in summary["tasks"].items()
        if task["status"] != "done" and name != summary["cause"]["task"]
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
    if cause["output"]:
        lines += ["Its last output:", *(f"  | {line}" for line in cause["output"])]
    if cause["log"]:
        lines.append(f"Its log: {short_path(Path(summary['run_dir'], cause['log']))}")
    return lines
