"""The state of a run as plain data: what `summary.json` holds, and what displays draw."""

import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from hetstage._version import __version__
from hetstage.base.durable import replacing
from hetstage.base.text import json_by_entry
from hetstage.service.control import ReaderPlan, VariablePlan, WriterPlan
from hetstage.workflow.launch.logs import TAIL_LINES, TaskLog
from hetstage.workflow.launch.outcome import Summary as Summary
from hetstage.workflow.launch.outcome import failure_text, short_path
from hetstage.workflow.plan.allocation import is_here
from hetstage.workflow.plan.placement import Slot
from hetstage.workflow.plan.planner import Plan
from hetstage.workflow.plan.run_folder import RunFolder
from hetstage.workflow.plan.supervisor import (
    Attempt,
    Failure,
    JobRecord,
    State,
    StopCause,
    Supervisor,
)
from hetstage.workflow.spec.schema import Workflow
from hetstage.workflow.spec.task_order import TaskOrder
from hetstage.workflow.spec.values import SERVER_JOB

FORMAT_VERSION = 1

_COUNTERS = ("puts", "put_bytes", "gets", "get_bytes", "wait_seconds", "copy_seconds")
_NO_COUNTS = dict.fromkeys(_COUNTERS, 0)
#: With more tasks, the file has one line for each.
_MOST_INDENTED = 100
_EXIT_STATUS = {"running": None, "done": 0, "failed": 1, "interrupted": 130}


def read_summary(folder: RunFolder) -> Summary | None:
    """Raises `OSError` or `ValueError`."""
    if not folder.summary.exists():  # No task has been started.
        return None
    try:
        summary: Summary = json.loads(folder.summary.read_bytes())
    except ValueError as error:
        raise ValueError(f"its summary.json is damaged ({error}). Remove it.") from None
    if not isinstance(summary, dict) or summary.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"its summary.json is not of format {FORMAT_VERSION}. Use the hetstage that wrote it."
        )
    return summary


def _options(reader: ReaderPlan) -> dict[str, Any]:
    return {
        "queue": reader.queue,
        "when_full": "drop" if reader.drop else "block",
        "every": reader.every,
        "window": reader.window or None,
        "latest": reader.latest,
        "share": bool(reader.share),
    }


@dataclass
class RunState:
    """Times are in seconds from the start of the run."""

    workflow: Workflow
    folder: RunFolder
    plan: Plan
    supervisor: Supervisor
    logs: dict[str, TaskLog] = field(default_factory=dict)
    #: The server's latest status.
    status: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    started: datetime = field(default_factory=lambda: datetime.now().astimezone())
    #: Its name on a persistent service, if it uses one.
    run_name: str | None = None
    #: The time of each resume.
    resumed: list[float] = field(default_factory=list)
    #: Its start, by `time.time`.
    epoch: float = 0.0
    #: The tasks that wait for `hetstage attach`.
    manual: frozenset[str] = frozenset()
    #: For each running task, the pid of each rank, as of the last save.
    pids: dict[str, dict[int, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._placement = self.plan.placement
        self._variables = {variable.name: variable for variable in self.plan.variables}
        for stream in self.plan.files:
            writers, readers = map(WriterPlan, stream.writers), (r.plan for r in stream.readers)
            self._variables[stream.name] = VariablePlan(
                stream.name, list(writers), list(readers), stream.queue, stream.keep_all
            )
        slots = self._placement.slots
        self._hosts = {name: dict(Counter(slot.host for slot in slots[name])) for name in slots}
        self._ensembles = TaskOrder(self.workflow).ensembles
        #: The entries of tasks that have not started or have ended, which no longer change.
        self._idle_tasks: dict[tuple[str, State], dict[str, Any]] = {}
        self._variable_entries: dict[str, dict[str, Any]] = {}
        self._counters: dict[str, dict[str, Any]] = {}
        self._past_jobs: dict[str, list[dict[str, Any]]] = {}

    def take_status(self, status: dict[str, Any]) -> None:
        self.status = status
        self._variable_entries = {v["name"]: self._variable(v) for v in status["variables"]}
        self._counters = {t["name"]: {key: t[key] for key in _COUNTERS} for t in status["tasks"]}

    def slots(self, task: str) -> list[Slot]:
        """Where the task runs, or has last run."""
        return self._placement.slots_of(task, self.supervisor.records[task].seat)

    def tolerated_text(self, record: JobRecord) -> str:
        """The warning for a copy that has failed for good within `max_failures`."""
        job, log = record.job, short_path(self.folder.log(record.job.name))
        count = f"Failure {record.failure_number:,} of {job.max_failures:,}"
        return f"task {job.name!r}: {self.ending_text(record).rstrip('.')}. {count}; see {log}"

    def restart_text(self, record: JobRecord) -> str:
        """The warning for a task that has just been restarted."""
        job, failed = record.job, record.attempts[-2]
        assert failed.failure
        where = f" in iteration {failed.iteration}" if job.loop else ""
        cause = f"task {job.name!r}{where}: {failure_text(self._failure(job.name, failed.failure))}"
        return f"{cause.rstrip('.')}. Restart {record.restarts_used} of {job.restarts}."

    def ending_text(self, record: JobRecord) -> str:
        """How the task's last job has ended. Empty if it succeeded."""
        attempt = record.attempts[-1]
        if attempt.failure:
            return failure_text(self._failure(record.job.name, attempt.failure))
        return "" if attempt.state == "done" else "was stopped, as the run is ending"

    def summary(self, now: float) -> Summary:
        cause = self.supervisor.cause
        outcome = "done" if not cause else "interrupted" if cause.kind == "interrupt" else "failed"
        if not self.supervisor.is_finished:
            outcome = "running"
        return {
            "format_version": FORMAT_VERSION,
            "hetstage_version": __version__,
            "name": self.workflow.name,
            "params": self.workflow.params,
            "run_dir": str(self.folder.path),
            "status": outcome,
            "exit_status": _EXIT_STATUS[outcome],
            "started": self.started.isoformat(timespec="milliseconds"),
            "epoch": self.epoch,
            "seconds": round(now, 3),
            "resumed": [round(seconds, 3) for seconds in self.resumed],
            "service": self.run_name
            and {"folder": self.workflow.staging.service, "run": self.run_name},
            "cause": cause and self._cause(cause),
            "ensembles": {name: self._ensemble(name) for name in self._ensembles},
            "tasks": {
                name: self._entry(record, now) | self._counters.get(name, _NO_COUNTS)
                for name, record in self.supervisor.records.items()
            },
            "variables": self._variable_entries,
            "stats": self.status.get("stats", {}),
            "servers": self._servers(),
            "warnings": self.warnings,
        }

    def save(self, summary: Summary) -> None:
        draft = self.folder.logs / ".summary.partial"
        with replacing(self.folder.summary, draft, is_durable=False):
            is_large = len(summary["tasks"]) > _MOST_INDENTED
            text = json_by_entry(summary) if is_large else json.dumps(summary, indent=2) + "\n"
            draft.write_text(text, encoding="utf-8")

    def _log_name(self, task: str) -> str:
        return str(self.folder.log(task).relative_to(self.folder.path))

    def _ensemble(self, name: str) -> dict[str, Any]:
        records = [self.supervisor.records[copy] for copy in self._ensembles[name]]
        return {
            "copies": len(records),
            "at_once": records[0].job.at_once or None,
            "max_failures": records[0].job.max_failures,
            "counts": dict(Counter(record.state for record in records)),
            "tolerated": [r.job.name for r in records if r.is_given_up and r.state == "failed"],
        }

    def _entry(self, record: JobRecord, now: float) -> dict[str, Any]:
        if record.attempts and record.state in ("running", "waiting"):
            return self._task(record, now)
        if (key := (record.job.name, record.state)) not in self._idle_tasks:
            self._idle_tasks[key] = self._task(record, now)
        return self._idle_tasks[key]

    def _task(self, record: JobRecord, now: float) -> dict[str, Any]:
        job, name, attempts = record.job, record.job.name, record.attempts
        has_seats = name in self._placement.seats
        placed = self._placement.placed(name, record.seat)
        pids = self.pids.get(name, {}) if record.state == "running" else {}
        started = attempts[0].started if attempts else None
        if attempts and record.state not in ("running", "waiting"):
            now = attempts[-1].ended or attempts[-1].started
        return {
            "status": record.state,
            "ranks": job.ranks,
            "hosts": self._hosts[placed] if attempts or not has_seats else {},
            "seat": record.seat if attempts and has_seats else None,
            "processes": [
                {"rank": rank, "host": self.slots(name)[rank].host, "pid": pid}
                for rank, pid in pids.items()
            ],
            "ensemble": self.plan.tasks[name].ensemble,
            "loop": job.loop,
            "iterations": job.iterations if job.loop else None,
            "start_seconds": None if started is None else round(started, 3),
            "seconds": None if started is None else round(now - started, 3),
            "failure": record.failure and self._failure(name, record.failure),
            "jobs": self._jobs(name, attempts),
            "log": self._log_name(name) if attempts else None,
            "last_line": "".join(self.logs[name].tail()[-1:]) if name in self.logs else "",
        }

    def _jobs(self, task: str, attempts: list[Attempt]) -> list[dict[str, Any]]:
        past = self._past_jobs.setdefault(task, [])
        past += [self._job(task, attempt) for attempt in attempts[len(past) : -1]]
        return [*past, *(self._job(task, attempt) for attempt in attempts[-1:])]

    def _job(self, task: str, attempt: Attempt) -> dict[str, Any]:
        return {
            "iteration": attempt.iteration,
            "attempt": attempt.number,
            "status": attempt.state,
            "start_seconds": round(attempt.started, 3),
            "end_seconds": None if attempt.ended is None else round(attempt.ended, 3),
            "failure": attempt.failure and self._failure(task, attempt.failure),
        }

    def _failure(self, task: str, failure: Failure) -> dict[str, Any]:
        host = None
        if failure.rank is not None and not all(map(is_here, self._placement.servers)):
            host = self.slots(task)[failure.rank].host
        return {"rank": failure.rank, "host": host, "text": failure.text}

    def _servers(self) -> list[dict[str, Any]]:
        stats, stores = self.status.get("servers"), set(self._placement.stores)
        # A persistent service may have other servers than the plan.
        if stats and len(stats) != len(self._placement.servers):
            return [{"host": None, "stores": True, "stats": figures} for figures in stats]
        return [
            {"host": host, "stores": number in stores, "stats": stats[number] if stats else {}}
            for number, host in enumerate(self._placement.servers)
        ]

    def _variable(self, status: dict[str, Any]) -> dict[str, Any]:
        data, plan = self.workflow.data.get(status["name"]), self._variables.get(status["name"])
        options = {reader.task: _options(reader) for reader in plan.readers} if plan else {}
        return {
            **{k: status[k] for k in ("steps_complete", "latest_step", "steps_held", "bytes_put")},
            "writers": [writer.task for writer in plan.writers] if plan else [],
            "queue": plan and plan.queue,
            "keep": "all" if not plan or plan.keep_all else plan.keep_last or None,
            "readers": {
                reader["task"]: {key: reader[key] for key in ("reached", "skipped", "missed")}
                | options.get(reader["task"], {})
                for reader in status["readers"]
            },
            "archive": data and data.archive and data.archive.path,
            "source": data and data.source and data.source.path,
            "external": bool(data and data.external),
        }

    def _cause(self, cause: StopCause) -> dict[str, Any]:
        found: dict[str, Any] = {"kind": cause.kind, "task": cause.task, "rank": None}
        found |= {"text": "\n".join(cause.lines), "output": [], "log": None}
        if cause.task and (failure := self.supervisor.records[cause.task].failure):
            found |= {"rank": failure.rank, "text": failure.text, "log": self._log_name(cause.task)}
            found["output"] = self.logs[cause.task].tail(failure.rank)
        elif cause.kind == "server" and (log := self.folder.log(SERVER_JOB)).exists():
            found["log"] = self._log_name(SERVER_JOB)
            found["output"] = log.read_text(errors="replace").splitlines()[-TAIL_LINES:]
        return found
