"""The data behind the page's charts, whose size is bounded whatever the run's."""

import base64
import math
import zlib
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hetstage.analysis.runs._graph import groups
from hetstage.analysis.runs._record import RunRecord
from hetstage.analysis.runs._tables import Tables
from hetstage.analysis.runs._timeline import binned_rates
from hetstage.analysis.runs._trace import OUTSIDE
from hetstage.workflow.launch.outcome import large_ensembles

# Up to this many calls, the page has each of them. Past it, it has each row's shares of time in
# bins. Neither can take more than 6 MB.
MOST_CALLS = 80_000
_MOST_CELLS = 1_400_000
_MOST_BINS = 32_768
_MOST_ROWS = 2048
_MOST_GROUPS = 100
_MEMORY_BINS = 4000
_TRAFFIC_BINS = 120


def _packed(values: Any, dtype: str) -> str:
    return base64.b64encode(zlib.compress(np.ascontiguousarray(values, dtype).data, 3)).decode()


def _tracks(record: RunRecord) -> dict[str, list[str]]:
    """The tasks that share rows: in a large ensemble, the copies that have run in one seat."""
    large, tracks = large_ensembles(record.summary), dict[str, list[str]]()
    for name, task in record.summary["tasks"].items():
        has_seats = (ensemble := task.get("ensemble")) in large and large[ensemble]["at_once"]
        track = f"{ensemble}.seat {task['seat'] or 0}" if has_seats else name
        tracks.setdefault(track, []).append(name)
    return tracks


def timeline(tables: Tables, seconds: float) -> dict[str, Any]:
    """A row is a rank of a track or, when there are very many, some neighbouring ranks."""
    lanes, record, tracks = tables.lanes, tables.record, _tracks(tables.record)
    numbers = {name: number for number, name in enumerate(record.summary["tasks"])}
    first_lanes = np.searchsorted(lanes.task, np.arange(len(numbers) + 1))
    lanes_of = {name: range(first_lanes[n], first_lanes[n + 1]) for name, n in numbers.items()}
    together = (
        math.ceil(sum(len(lanes_of[tasks[0]]) for tasks in tracks.values()) / _MOST_ROWS) or 1
    )
    row_of_lane = np.zeros(len(lanes), np.int64)
    rows_of: dict[str, range] = dict.fromkeys(numbers, range(0))
    rows: list[tuple[int, str]] = []
    ranks: list[int] = []  # Of each row.
    for number, (track, tasks) in enumerate(tracks.items()):
        own, first_row = lanes_of[tasks[0]], len(rows)
        for task in tasks:
            row_of_lane[lanes_of[task]] = first_row + np.arange(len(own)) // together
        for start in range(0, len(own), together):
            ranks.append(min(together, len(own) - start))
            more = f" and {ranks[-1] - 1} more" if ranks[-1] > 1 else ""
            noun = "process" if track == OUTSIDE else "rank"
            rows.append((number, f"{noun} {lanes.rank[own[start]]}{more}"))
        rows_of[tasks[0]] = range(first_row, len(rows))

    grouped = list(groups(tables).items())
    if len(grouped) > _MOST_GROUPS:
        rest = [task for _, members in grouped[_MOST_GROUPS - 1 :] for task in members]
        grouped[_MOST_GROUPS - 1 :] = [("the other tasks", rest)]
    data = {
        "tasks": [
            {"name": track, "jobs": sorted(job for task in tasks for job in record.jobs(task))}
            for track, tasks in tracks.items()
        ],
        "rows": rows,
        "groups": [
            {"name": name, "rows": [row for task in members for row in rows_of[task]]}
            for name, members in grouped
        ],
    }
    if len(tables.calls) <= MOST_CALLS and len(rows) == len(lanes):
        return data | {"calls": _calls(tables)}
    bins = min(_MOST_CELLS // len(rows), _MOST_BINS)
    shares = lanes.shares(row_of_lane, np.array(ranks), seconds, bins)
    return data | {"bins": bins, "shares": _packed(shares, "u1")}


def _calls(tables: Tables) -> dict[str, Any]:
    lanes, summed = tables.lanes, tables.lanes.summed
    about = tables.waits[["op", "variable", "cause", "waited_for", "error"]].assign(
        layout=tables.calls["layout"], detail=tables.calls["detail"]
    )
    kinds = about.groupby(list(about), observed=True, sort=False).ngroup().to_numpy()
    order = np.concatenate([lanes.order, summed.rows])
    return {
        "first": np.searchsorted(lanes.lane, np.arange(len(lanes) + 1)).tolist(),
        "kinds": about.drop_duplicates().to_numpy().tolist(),
        # These two have the single calls, and then the summed rows.
        "kind": _packed(kinds[order], "<u4"),
        "figures": _packed(tables.calls[["step", "bytes", "count"]].to_numpy()[order], "<f8"),
        "edges": _packed(np.rint(lanes.edges * 1e6), "<f8"),
        "firstSum": np.searchsorted(summed.lane, np.arange(len(lanes) + 1)).tolist(),
        "sums": _packed(np.rint(np.c_[summed.start, summed.span, summed.seconds] * 1e6), "<f8"),
    }


def memory(tables: Tables, seconds: float) -> dict[str, list[list[float]]]:
    """The times and sizes of each gauge, summed over servers. Each bin keeps its peak and end."""
    rows = tables.record.of("memory")
    change = rows["bytes"] - rows.groupby(["detail", "server"], observed=True)["bytes"].shift(
        fill_value=0
    )
    series = {}
    for gauge, changes in change.groupby(rows["detail"], observed=True):
        sizes, times = changes.cumsum(), rows["start"][changes.index]
        binned = sizes.groupby(times * _MEMORY_BINS // seconds)
        kept = np.union1d(binned.idxmax(), binned.tail(1).index)
        series[str(gauge)] = [times[kept].round(6).tolist(), sizes[kept].tolist()]
    return series


def traffic(moves: pd.DataFrame, seconds: float) -> NDArray[np.float64]:
    """The bytes a second that these calls moved, in equal bins of the run's time."""
    start, span, size = moves[["start", "span", "bytes"]].to_numpy(np.float64).T
    end, width = start + span, seconds / _TRAFFIC_BINS
    # A single call counts where it ends, and a summed row all along.
    along = moves["is_summed"].to_numpy() & (span > 0)
    sums, _ = np.histogram(end[~along], _TRAFFIC_BINS, (0, seconds), weights=size[~along])
    spans = start[along] / seconds, end[along] / seconds, size[along] / span[along]
    (rates,) = binned_rates(*spans, np.zeros(along.sum(), np.int64), (1, _TRAFFIC_BINS))
    return np.asarray(np.rint(sums + rates * width) / width, dtype=np.float64)
