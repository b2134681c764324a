"""Runs that a test writes down event by event, so that their times are exact."""

import csv
import json

import yaml

import hetstage as hs

BLANK = {
    **{"task": "", "rank": 0, "op": "", "variable": "u", "step": 0, "bytes": 0, "layout": "C"},
    **{"start": 0, "wait": 0, "copy": 0, "convert": 0, "fetched": 0, "box": "[0:8]"},
    **{"detail": "", "error": "", "server": 0, "count": 1, "steps": 1, "span": 0},
}
MIB = 1 << 20


def event(task, op, start, step=0, **columns):
    return BLANK | {"task": task, "op": op, "start": start, "step": step} | columns


def put(start, step=0, **columns):
    return event("sim", "put", start, step, bytes=MIB) | columns


def get(start, step=0, **columns):
    return event("ana", "get", start, step, bytes=MIB) | columns


def summed(calls):
    """One row for these calls of a rank."""
    first, last = calls[0], calls[-1]
    return first | {
        **{key: sum(call[key] for call in calls) for key in ("bytes", "wait", "copy", "count")},
        "step": last["step"],
        "steps": len({call["step"] for call in calls}),
        "span": last["start"] + last["wait"] + last["copy"] - first["start"],
    }


def write_trace(file, events, epoch=1000.0):
    with file.open("w", newline="") as stream:
        stream.write(f"# hetstage trace 2 epoch {epoch}\n")
        writer = csv.DictWriter(stream, list(BLANK), lineterminator="\n")
        writer.writeheader()
        writer.writerows(events)


def written(folder, events, tasks=None, policy="sahr", reading=None, **summary):
    """A run of ten seconds, in which 'sim' writes 'u' for 'ana'. `tasks` are ranks, or entries."""
    jobs = [{"start_seconds": 0, "end_seconds": 10, "attempt": 0}]
    job = {"status": "done", "jobs": jobs, "ranks": 1, "loop": None}
    tasks = {
        name: job | (task if isinstance(task, dict) else {"ranks": task})
        for name, task in (tasks or {"sim": 1, "ana": 1}).items()
    }
    reader = {"skipped": 0, "queue": 4, "every": 1, "latest": False} | (reading or {})
    summary = {
        **{"format_version": 1, "name": "written", "params": {}, "status": "done", "cause": None},
        **{"epoch": 1000.0, "seconds": 10.0, "stats": {}, "servers": [], "warnings": []},
        "service": None,
        "tasks": tasks,
        "variables": {"u": {"writers": ["sim"], "readers": {"ana": reader}, "steps_complete": 10}},
    } | summary
    (folder / "summary.json").write_text(json.dumps(summary))
    (folder / "workflow.resolved.yaml").write_text(yaml.dump({"staging": {"policy": policy}}))
    write_trace(folder / "trace.csv", events)
    return hs.load_run(folder)
