"""Map and Local Reduce: one rank's tasks become one run, with a bucket for each rank."""

import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from hetstage import _mapreduce
from hetstage.errors import MapReduceError
from hetstage.mapreduce._checkpoint import Checkpoint
from hetstage.mapreduce._functions import BUILT_IN, Functions
from hetstage.mapreduce._inputs import InputTasks, TaskData
from hetstage.mapreduce._ranks import trace_of
from hetstage.mapreduce._sorted_runs import FAN_IN, RunStore, SortedRun, merge_buckets

#: By default, commits may take this long, and this share of the time since the start.
_FREE_SECONDS, _COMMIT_SHARE = 0.005, 0.03
#: Writing so many pairs takes about as long as making a commit's files.
_FEW_PAIRS = 20_000


class MapPhase:
    def __init__(
        self,
        functions: Functions,
        store: RunStore,
        buckets: int,
        checkpoint: Checkpoint | None = None,
        commit_seconds: float | None = None,
        background_progress: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """`background_progress` wraps all long work that does not call MPI."""
        self._functions, self._store, self._buckets = functions, store, buckets
        self._checkpoint, self._commit_seconds = checkpoint, commit_seconds
        self._background_progress = background_progress
        self._new_run = checkpoint.new_run if checkpoint else store.new_run
        this = weakref.proxy(self)  # The garbage collector cannot see a cycle through the kernels.
        self._table = _mapreduce.Collector(
            functions.reducer,
            functions.keys.codec,
            functions.values.codec,
            store.table_bytes,
            lambda: this._spill(),
        )
        # Between tasks, the runs and the table hold exactly the pairs of `_tasks`.
        self._runs: list[SortedRun] = []
        self._tasks: list[int] = []
        self.mapped = 0
        self._started = self._committed_at = time.monotonic()
        self._spent_seconds = self._last_seconds = 0.0
        self._last_pairs = 0

    def resume(self) -> None:
        """Takes this rank's share of what earlier jobs have finished."""
        if self._checkpoint is None:
            return
        self._tasks += self._checkpoint.adopted_tasks()
        with self._background_progress():
            for run in self._checkpoint.adopted_runs():
                if len(run.ends or ()) == self._buckets:
                    self._keep(run)
                else:
                    self._table.absorb(run.chunks())
                    run.close()

    def map(self, tasks: InputTasks, claims: Iterable[int | None]) -> None:
        """Maps the claimed tasks, and prefetches each next one unless `None` precedes it."""
        reads = (None if task is None else (task, tasks.start_reading(task)) for task in claims)
        coming = next(reads, None)
        while coming is not None:
            task, piece = coming[0], coming[1]()
            coming = next(reads, None)
            with self._background_progress():
                if piece.data.size:
                    self._apply(piece)
            self._tasks.append(task)
            self.mapped += 1
            coming = coming or next(reads, None)
            if coming is not None and self._checkpoint and self._is_commit_due():
                with self._background_progress():
                    self.commit()

    def _apply(self, piece: TaskData) -> None:
        try:
            self._functions.map(self._table, piece)
        except MapReduceError:
            raise
        except Exception as error:
            unit = piece.data.itemsize if self._functions.is_compiled else 1
            at = self._table.record_at
            where = (
                piece.position(at // unit) if at >= 0 else f"the task that starts at {piece.start}"
            )
            raise MapReduceError(f"map failed at {where}:\n{trace_of(error)}") from None

    def _spill(self) -> None:
        run = self._new_run()
        run.ends = self._table.drain(run.write, self._buckets)
        self._keep(run)

    def _keep(self, run: SortedRun) -> None:
        self._runs.append(run)
        if len(self._runs) == 2 * FAN_IN:
            self._merge_smallest(FAN_IN, self._new_run())

    def _merge_smallest(self, count: int, merged: SortedRun) -> None:
        self._runs.sort(key=lambda run: run.size_bytes)
        self._runs[:count] = [merge_buckets(self._runs[:count], self._functions.reducer, merged)]

    def _is_commit_due(self) -> bool:
        now = time.monotonic()
        if self._commit_seconds is not None:
            return now - self._committed_at >= self._commit_seconds
        allowed = _FREE_SECONDS + _COMMIT_SHARE * (now - self._started)
        # A commit costs what the last one did, and more if the table has grown.
        growth = max((len(self._table) + _FEW_PAIRS) / (self._last_pairs + _FEW_PAIRS), 1)
        return self._spent_seconds + self._last_seconds * growth <= allowed

    def commit(self) -> None:
        """Only between tasks."""
        if self._checkpoint is None or not self._tasks:
            return
        start, copies, self._last_pairs = time.monotonic(), [], len(self._table)
        if len(self._table) and self._functions.reducing in BUILT_IN:
            # The table stays, as the keys to come are mostly in it.
            copies = [self._new_run()]
            self._table.copy_to(copies[0].write)
            copies[0].close()
        elif len(self._table):
            self._spill()
        self._checkpoint.commit(self._tasks, self._runs + copies)
        self._committed_at = time.monotonic()
        self._last_seconds = self._committed_at - start
        self._spent_seconds += self._last_seconds

    def finish(self) -> SortedRun:
        with self._background_progress():
            if len(self._table) or not self._runs:
                self._spill()
            self.commit()
            while len(self._runs) > 1:
                # Size the first merge so that all later ones take `FAN_IN` runs.
                count = (len(self._runs) - 2) % (FAN_IN - 1) + 2
                self._merge_smallest(count, self._store.new_run())
        return self._runs[0]
