"""The state of a run as plain data: what `summary.json` holds, and what displays draw."""

import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from typing import Any

from hetstage.service.control import ReaderPlan, VariablePlan
from hetstage.workflow.allocation import is_here
from hetstage.workflow.folder import RunFolder
from hetstage.workflow.logs import TAIL_LINES, TaskLog
from hetstage.workflow.placement import Placement
from hetstage.workflow.schema import Workflow
from hetstage.workflow.supervisor import Cause, Failure, Record, Supervisor
from hetstage.workflow.values import SERVER_NAME

FORMAT_VERSION = 1

Summary = dict[str, Any]

_COUNTERS = ("puts", "put_bytes", "gets", "get_bytes", "wait_seconds", "copy_seconds")
_EXIT_STATUS = {"running": None, "done": 0, "failed": 1, "interrupted": 130}
_VERSION = version("hetstage")


def _options(reader: ReaderPlan) -> dict[str, Any]:
    return {
        "queue": reader.queue,
        "when_full": "drop" if reader.drop else "block",
        "every": reader.every,
        "window": reader.window or None,
        "latest": reader.latest,
    }


@dataclass
class RunState:
    """Times are in seconds from the start of the run."""

    workflow: Workflow
    folder: RunFolder
    supervisor: Supervisor
    placement: Placement
    variables: dict[str, VariablePlan]
    logs: dict[str, TaskLog] = field(default_factory=dict)
    #: The server's latest status.
    status: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    started: datetime = field(default_factory=lambda: datetime.now().astimezone())

    def summary(self, now: float) -> Summary:
        cause = self.supervisor.cause
        outcome = "done" if not cause else "interrupted" if cause.kind == "interrupt" else "failed"
        if not self.supervisor.is_finished:
            outcome = "running"
        counters = {task["name"]: task for task in self.status.get("tasks", [])}
        return {
            "format_version": FORMAT_VERSION,
            "hetstage_version": _VERSION,
            "name": self.workflow.name,
            "params": self.workflow.params,
            "run_dir": str(self.folder.path),
            "status": outcome,
            "exit_status": _EXIT_STATUS[outcome],
            "started": self.started.isoformat(timespec="milliseconds"),
            "seconds": round(now, 3),
            "cause": cause and self._cause(cause),
            "tasks": {
                name: self._task(record, counters.get(name, {}), now)
                for name, record in self.supervisor.records.items()
            },
            "variables": {v["name"]: self._variable(v) for v in self.status.get("variables", [])},
            "stats": self.status.get("stats", {}),
            "servers": self._servers(),
            "warnings": self.warnings,
        }

    def save(self, summary: Summary) -> None:
        partial = self.folder.logs / ".summary.partial"
        partial.write_text(json.dumps(summary, indent=2) + "\n")
        partial.replace(self.folder.summary)

    def _log_name(self, task: str) -> str:
        return str(self.folder.log(task).relative_to(self.folder.path))

    def _task(self, record: Record, counters: dict[str, Any], now: float) -> dict[str, Any]:
        name, failure, started = record.job.name, record.failure, record.started
        ended = now if record.ended is None else record.ended
        return {
            "status": record.state,
            "ranks": record.job.ranks,
            "hosts": dict(Counter(seat.host for seat in self.placement.seats[name])),
            "start_seconds": None if started is None else round(started, 3),
            "seconds": None if started is None else round(ended - started, 3),
            "failure": failure and self._failure(name, failure),
            "jobs": [] if started is None else [self._job(record, started)],
            "log": self._log_name(name) if name in self.logs else None,
            "last_line": "".join(self.logs[name].tail()[-1:]) if name in self.logs else "",
            **{key: counters.get(key, 0) for key in _COUNTERS},
        }

    def _job(self, record: Record, started: float) -> dict[str, Any]:
        return {
            "iteration": 0,
            "attempt": 0,
            "status": record.state,
            "start_seconds": round(started, 3),
            "end_seconds": None if record.ended is None else round(record.ended, 3),
            "failure": record.failure and self._failure(record.job.name, record.failure),
        }

    def _failure(self, task: str, failure: Failure) -> dict[str, Any]:
        host = None
        if failure.rank is not None and not all(map(is_here, self.placement.servers)):
            host = self.placement.seats[task][failure.rank].host
        return {"rank": failure.rank, "host": host, "text": failure.text}

    def _servers(self) -> list[dict[str, Any]]:
        stats, stores = self.status.get("servers"), set(self.placement.stores)
        return [
            {"host": host, "stores": number in stores, "stats": stats[number] if stats else {}}
            for number, host in enumerate(self.placement.servers)
        ]

    def _variable(self, status: dict[str, Any]) -> dict[str, Any]:
        data, plan = self.workflow.data.get(status["name"]), self.variables.get(status["name"])
        options = {reader.task: _options(reader) for reader in plan.readers} if plan else {}
        return {
            **{k: status[k] for k in ("steps_complete", "latest_step", "steps_held", "bytes_put")},
            "writers": [writer.task for writer in plan.writers] if plan else [],
            "queue": plan and plan.queue,
            "keep": "all" if not plan or plan.keep_all else None,
            "readers": {
                reader["task"]: {key: reader[key] for key in ("reached", "skipped")}
                | options.get(reader["task"], {})
                for reader in status["readers"]
            },
            "archive": data and data.archive,
        }

    def _cause(self, cause: Cause) -> dict[str, Any]:
        found: dict[str, Any] = {"kind": cause.kind, "task": cause.task, "rank": None}
        found |= {"text": "\n".join(cause.lines), "output": [], "log": None}
        if cause.task and (failure := self.supervisor.records[cause.task].failure):
            found |= {"rank": failure.rank, "text": failure.text, "log": self._log_name(cause.task)}
            found["output"] = self.logs[cause.task].tail(failure.rank)
        elif cause.kind == "server" and (log := self.folder.log(SERVER_NAME)).exists():
            found["log"] = self._log_name(SERVER_NAME)
            found["output"] = log.read_text(errors="replace").splitlines()[-TAIL_LINES:]
        return found
