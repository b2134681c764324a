"""What each rank did when: single calls as spans that do not overlap, and sums of many."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hetstage.analysis.runs._record import RunRecord
from hetstage.analysis.runs._trace import OUTSIDE

#: The parts of a call, in their order.
KINDS = ("wait", "convert", "copy")


class Summed(NamedTuple):
    """The rows that stand for many calls, by lane. Their time is spread evenly over their spans."""

    rows: NDArray[np.int64]
    lane: NDArray[np.int64]
    start: NDArray[np.float64]
    span: NDArray[np.float64]
    seconds: NDArray[np.float64]  #: By kind.


class Lanes:
    """A lane for each rank, task after task.

    Where a rank has several calls under way, the time goes to the one that began first.
    """

    def __init__(self, record: RunRecord, calls: pd.DataFrame) -> None:
        tasks = record.summary["tasks"]
        ranks = np.array([task["ranks"] for task in tasks.values()], dtype=np.int64)
        #: The task of each lane, by its place in the summary, and the rank.
        self.task = np.repeat(np.arange(len(tasks)), ranks)
        first = np.cumsum(ranks) - ranks
        self.rank = np.arange(len(self.task)) - first[self.task]
        self._tasks = len(tasks)

        names = calls["task"].cat
        task = pd.Index(list(tasks)).get_indexer(names.categories)[names.codes]
        place = calls["rank"].to_numpy().clip(0, ranks[task] - 1)
        if OUTSIDE in tasks:  # These are known by their process ids.
            number = list(tasks).index(OUTSIDE)
            is_outside = task == number
            pids, place[is_outside] = np.unique(calls["rank"][is_outside], return_inverse=True)
            self.rank[self.task == number] = pids
        lane = first[task] + place

        seconds = calls[[f"{kind}_seconds" for kind in KINDS]].to_numpy(np.float64)
        start = calls["start"].to_numpy(np.float64)
        by_lane = np.argsort(lane, kind="stable")
        is_summed = calls["is_summed"].to_numpy()[by_lane]

        #: The single calls by lane and then by time, as rows of `calls`; and the lane of each.
        self.order = by_lane[~is_summed]
        self.lane = lane[self.order]
        edges = np.column_stack([start, seconds])[self.order].cumsum(axis=1)
        busy_until = pd.Series(edges[:, -1]).groupby(self.lane).cummax()
        floor = busy_until.groupby(self.lane).shift(fill_value=0.0).to_numpy()
        #: For each of those calls, its start and the ends of its parts.
        self.edges = np.maximum(edges, floor[:, None])

        rows = by_lane[is_summed]
        span = calls["span"].to_numpy(np.float64)[rows].clip(min=1e-6)
        self.summed = Summed(rows, lane[rows], start[rows], span, seconds[rows])

    def __len__(self) -> int:
        return len(self.task)

    def seconds_by_task(self) -> NDArray[np.float64]:
        """By task and kind, summed over ranks."""
        task = self.task[np.concatenate([self.lane, self.summed.lane])]
        spent = np.concatenate([np.diff(self.edges, axis=1), self.summed.seconds])
        sums = [np.bincount(task, part, self._tasks) for part in spent.T]
        return np.stack(sums, axis=1).astype(np.float64)

    def shares(
        self, row_of_lane: NDArray[np.int64], ranks: NDArray[np.int64], seconds: float, bins: int
    ) -> NDArray[np.uint8]:
        """By row, time bin and kind: the share of its `ranks`' time spent on it, in 255ths."""
        summed = self.summed
        row = row_of_lane[np.concatenate([self.lane, summed.lane])]

        def spent(kind: int) -> NDArray[np.float64]:
            start = np.concatenate([self.edges[:, kind], summed.start])
            end = np.concatenate([self.edges[:, kind + 1], summed.start + summed.span])
            rate = np.concatenate([np.ones(len(self.lane)), summed.seconds[:, kind] / summed.span])
            return binned_rates(start / seconds, end / seconds, rate, row, (len(ranks), bins))

        by_kind = np.stack([spent(kind) for kind in range(len(KINDS))], axis=2)
        shares = np.rint(by_kind * (255 / ranks)[:, None, None])
        return np.asarray(shares.clip(0, 255), dtype=np.uint8)


def binned_rates(
    start: NDArray[np.float64],
    end: NDArray[np.float64],
    rate: NDArray[np.float64],
    row: NDArray[np.int64],
    shape: tuple[int, int],
) -> NDArray[np.float64]:
    """By row and equal bin of the time from 0 to 1: the mean sum of the rates that hold in it."""
    rows, bins = shape
    changes = np.zeros(rows * (bins + 2))
    for time, change in (start, rate), (end, -rate):
        part, whole = np.modf((time * bins).clip(0, bins))
        cell = whole.astype(np.int64) + row * (bins + 2)
        changes += np.bincount(cell, change * (1 - part), len(changes))
        changes += np.bincount(cell + 1, change * part, len(changes))
    return changes.reshape(rows, -1)[:, :bins].cumsum(axis=1, dtype=np.float64)
