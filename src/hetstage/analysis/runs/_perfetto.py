"""A run in the Trace Event Format, which Perfetto opens."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from hetstage.analysis.runs._tables import GAUGES, Tables
from hetstage.analysis.runs._timeline import KINDS
from hetstage.analysis.runs._trace import OUTSIDE

Event = dict[str, Any]


def perfetto_text(tables: Tables) -> Iterator[str]:
    """A task is a process and a rank a thread. The servers are one more process."""
    separator = '{"traceEvents":[\n'
    for event in _Events(tables):
        yield separator + json.dumps(event, separators=(",", ":"))
        separator = ",\n"
    yield "\n]}\n"


def _microseconds(seconds: float) -> int:
    return max(round(seconds * 1e6), 0)


class _Events:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._pids = {task: pid for pid, task in enumerate(tables.tasks.index, 1)}
        self._staging = len(self._pids) + 1
        # Threads' ids are unique in the trace, and none is a process's.
        self._first_tid = self._staging + 1
        self._ids = itertools.count(1)

    def __iter__(self) -> Iterator[Event]:
        parts = self._names(), self._jobs(), self._calls(), self._sums(), self._servers()
        return itertools.chain(*parts)

    def _names(self) -> Iterator[Event]:
        lanes, tasks = self._tables.lanes, list(self._pids)
        for name, pid in [*self._pids.items(), ("staging servers", self._staging)]:
            yield {
                "ph": "M",
                "name": "process_name",
                "pid": pid,
                "tid": pid,
                "args": {"name": name},
            }
        ranks = zip(lanes.task.tolist(), lanes.rank.tolist(), strict=True)
        for tid, (task, rank) in enumerate(ranks, self._first_tid):
            args = {"name": f"{'process' if tasks[task] == OUTSIDE else 'rank'} {rank}"}
            yield {"ph": "M", "name": "thread_name", "pid": task + 1, "tid": tid, "args": args}

    def _apart(
        self, pid: int, category: str, name: str, start: float, seconds: float, args: Event
    ) -> Iterator[Event]:
        """An asynchronous span. Unlike a thread's spans, it may overlap others."""
        span = {"cat": category, "name": name, "pid": pid, "tid": pid, "id": hex(next(self._ids))}
        yield {"ph": "b", "ts": _microseconds(start), **span, "args": args}
        yield {"ph": "e", "ts": _microseconds(start + seconds), **span}

    def _jobs(self) -> Iterator[Event]:
        for task, pid in self._pids.items():
            for start, end in self._tables.record.jobs(task):
                yield from self._apart(pid, "job", "job", start, end - start, {})
        for hold in self._tables.holds.to_dict("records"):
            name = f"held by {hold['reader']}" if hold["reader"] else "held for memory"
            pid = self._pids.get(hold["writer"], self._staging)
            keys = ["variable", "step", *(["count", "seconds"] if hold["count"] > 1 else [])]
            args = {key: hold[key] for key in keys}
            yield from self._apart(pid, "hold", name, hold["start"], hold["span"], args)

    def _calls(self) -> Iterator[Event]:
        lanes = self._tables.lanes
        calls = self._tables.calls.iloc[lanes.order]
        parts = calls[["start", *(f"{kind}_seconds" for kind in KINDS)]].to_numpy(np.float64)
        edges = np.rint(parts.cumsum(axis=1) * 1e6).astype(np.int64).clip(0)
        keys = ("step", "bytes", "layout", "box", "detail", "error")
        rows = calls[["task", "op", "variable", "rank", *keys]].itertuples(index=False, name=None)
        busy_until: dict[int, int] = {}
        for tid, times, row in zip(lanes.lane.tolist(), edges.tolist(), rows, strict=True):
            task, op, variable, rank, *values = row
            pid, name, start, end = self._pids[task], f"{op} {variable}", times[0], times[-1]
            args = {key: value for key, value in zip(keys, values, strict=True) if value != ""}
            if start < busy_until.get(tid, 0):
                args["rank"] = rank
                yield from self._apart(pid, op, name, start / 1e6, (end - start) / 1e6, args)
                continue
            busy_until[tid] = end
            on = {"ph": "X", "cat": op, "pid": pid, "tid": self._first_tid + tid}
            yield {**on, "name": name, "ts": start, "dur": end - start, "args": args}
            for kind, (begin, until) in zip(KINDS, itertools.pairwise(times), strict=True):
                if until > begin:
                    yield {**on, "name": kind, "ts": begin, "dur": until - begin}

    def _sums(self) -> Iterator[Event]:
        keys = ("rank", "count", "step", "bytes", "layout", "box", "detail")
        keys_and_times = (*keys, *(f"{kind}_seconds" for kind in KINDS))
        for row in self._tables.calls.iloc[self._tables.lanes.summed.rows].to_dict("records"):
            pid, name = self._pids[row["task"]], f"{row['op']} {row['variable']}, summed"
            args = {key: row[key] for key in keys_and_times if row[key] != ""}
            yield from self._apart(pid, row["op"], name, row["start"], row["span"], args)

    def _servers(self) -> Iterator[Event]:
        conversions = self._tables.conversions
        for row in conversions[conversions["by"] == "server"].to_dict("records"):
            name = f"convert {row['variable']} to {row['layout']}"
            args = {key: row[key] for key in ("server", "step", "box", "bytes", "ahead", "outcome")}
            yield from self._apart(
                self._staging, "convert", name, row["start"], row["seconds"], args
            )
        for time, server, *sizes in self._tables.memory.itertuples(index=False, name=None):
            yield {
                "ph": "C",
                "name": f"bytes on server {server}",
                "pid": self._staging,
                "tid": self._staging,
                "ts": _microseconds(time),
                "args": dict(zip(GAUGES[1:], sizes[1:], strict=True)),
            }
