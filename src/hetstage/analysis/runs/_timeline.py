"""What each rank did when: its calls as spans that do not overlap."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hetstage.analysis.runs._record import RunRecord
from hetstage.analysis.runs._trace import OUTSIDE

#: The parts of a call, in their order.
KINDS = ("wait", "convert", "copy")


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

        #: The calls by lane and then by time, as rows of `calls`; and the lane of each.
        self.order = np.argsort(lane, kind="stable")
        self.lane = lane[self.order]
        columns = ["start", *(f"{kind}_seconds" for kind in KINDS)]
        edges = calls[columns].to_numpy(np.float64)[self.order].cumsum(axis=1)
        busy_until = pd.Series(edges[:, -1]).groupby(self.lane).cummax()
        floor = busy_until.groupby(self.lane).shift(fill_value=0.0).to_numpy()
        #: For each of those calls, its start and the ends of its parts.
        self.edges = np.maximum(edges, floor[:, None])

    def __len__(self) -> int:
        return len(self.task)

    def seconds_by_task(self) -> NDArray[np.float64]:
        """By task and kind, summed over ranks."""
        task, spent = self.task[self.lane], np.diff(self.edges, axis=1)
        sums = [np.bincount(task, part, self._tasks) for part in spent.T]
        return np.stack(sums, axis=1).astype(np.float64)

    def shares(
        self, row_of_lane: NDArray[np.int64], seconds: float, bins: int
    ) -> NDArray[np.uint8]:
        """By row, time bin and kind: the share of the bin that the row's ranks spent on it, in
        255ths.
        """
        ranks = np.bincount(row_of_lane)
        at = (self.edges * (bins / seconds)).clip(0, bins)
        whole = at.astype(np.int64)
        cell, part = whole + (row_of_lane[self.lane] * (bins + 2))[:, None], at - whole

        def past(edge: int) -> NDArray[np.float64]:
            """For each bin, the sum over calls of how much of it lies after this edge."""
            size = len(ranks) * (bins + 2)
            rises = np.bincount(cell[:, edge], 1 - part[:, edge], size)
            rises = rises + np.bincount(cell[:, edge] + 1, part[:, edge], size)
            return rises.reshape(len(ranks), -1)[:, :bins].cumsum(axis=1, dtype=np.float64)

        spent = -np.diff(np.stack([past(edge) for edge in range(len(KINDS) + 1)], axis=2))
        shares: NDArray[np.uint8] = np.rint(spent * (255 / ranks)[:, None, None]).astype(np.uint8)
        return shares
