"""What `ls`, `status` and `backup` print, as JSON's values and as text."""

import itertools
from pathlib import Path
from typing import Any

from hetstage.arrays.dtypes import dtype_of
from hetstage.base.sizes import format_size
from hetstage.service import admin
from hetstage.service.service_folder import ServiceFolder, read_record

_MAX_RANGES = 4


def variables(status: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {
            "name": variable["name"],
            "run": variable["run"] or None,
            "steps": variable["steps"],
            "incomplete_steps": variable["steps_held"] - len(variable["steps"]),
            "shape": list(variable["shape"]),
            "dtype": str(dtype_of(variable["type"])),
            "bytes": variable["bytes_held"],
        }
        for variable in status["variables"]
        if variable["steps_held"]
    ]


def variables_text(listed: list[dict[str, Any]]) -> str:
    rows = [
        [
            each["name"],
            _steps_text(each["steps"], each["incomplete_steps"]),
            " x ".join(map(str, each["shape"])) or "scalar",
            each["dtype"],
            format_size(each["bytes"]),
            each["run"] or "",
        ]
        for each in listed
    ]
    return table(["NAME", "STEPS", "SHAPE", "DTYPE", "SIZE", "RUN"], rows) if rows else "No data."


def status(service: ServiceFolder, state: str, found: dict[str, Any] | None) -> dict[str, Any]:
    report: dict[str, Any] = {"state": state, "folder": str(service.path)}
    if found is None:
        return report
    marker = read_record(service.marker)
    servers = zip(marker["hosts"], marker["pids"], found["servers"], strict=True)
    return report | {
        "started": marker["time"],
        "servers": [{"host": host, "pid": pid} | stats for host, pid, stats in servers],
        "stats": found["stats"],
        "clients": found["clients"] - 1,
        "variables": held_variables(found),
        "runs": found["runs"],
        "waits": waits(found),
    }


def held_variables(status: dict[str, Any]) -> int:
    return sum(variable["steps_held"] > 0 for variable in status["variables"])


def waits(status: dict[str, Any]) -> list[dict[str, Any]]:
    return [{key: wait[key] for key in ("task", "rank", "text")} for wait in status["waits"]]


def status_text(service: ServiceFolder, report: dict[str, Any]) -> str:
    if report["state"] != "live":
        return admin.not_live_text(service, report["state"])
    sizes = ("resident_bytes", "replica_bytes", "metadata_bytes", "memory_bytes", "spilled_bytes")
    rows = [
        [str(number), server["host"], str(server["pid"]), *(format_size(server[k]) for k in sizes)]
        for number, server in enumerate(report["servers"])
    ]
    lines = [
        f"Serving at {service.path}. Variables: {report['variables']}. "
        f"Clients: {report['clients']}.",
        table(
            ["SERVER", "HOST", "PID", "BLOCKS", "REPLICAS", "METADATA", "BOUND", "SPILLED"], rows
        ),
    ]
    for run in report["runs"]:
        lines.append(f"Run {run['name']} is {'suspended' if run['suspended'] else 'going on'}.")
    lines += [f"{wait['task']} rank {wait['rank']} {wait['text']}." for wait in report["waits"]]
    return "\n".join(lines)


def backup(saved: dict[str, int], folder: Path) -> str:
    size, new = format_size(saved["bytes"]), format_size(saved["new_bytes"])
    return f"{folder} has {size} in {saved['blocks']} blocks, of which {new} is new."


def _steps_text(steps: list[int], incomplete: int) -> str:
    """Such as "0-19, 25"."""
    groups = itertools.groupby(enumerate(steps), lambda pair: pair[1] - pair[0])
    runs = [[step for _, step in group] for _, group in groups]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(parts) > _MAX_RANGES:
        parts = [f"{len(steps)} from {steps[0]} to {steps[-1]}"]
    return ", ".join(parts + [f"{incomplete} incomplete"] * (incomplete > 0))


def table(heads: list[str], rows: list[list[str]]) -> str:
    # C and Fortran programs can put names with any bytes.
    rows = [heads, *([c if c.isprintable() else ascii(c) for c in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
