"""The trace as the tables that users get. docs/reports.md lists their columns."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hetstage.analysis.runs._record import RunRecord
from hetstage.analysis.runs._timeline import KINDS, Lanes
from hetstage.analysis.runs._trace import CALLS, GETS, PUTS

GAUGES = ("used", "resident", "replica", "transit", "spilled")
#: How many events a line stands for, and the time from the first's start to the last's end.
_EXTENT = ["count", "span"]


def with_plain_text(table: pd.DataFrame) -> pd.DataFrame:
    """Turns categorical columns into strings, which users can group by and assign to as usual."""
    return table.astype(dict.fromkeys(table.select_dtypes("category"), str))


class Tables:
    def __init__(self, record: RunRecord) -> None:
        self.record = record

    @cached_property
    def calls(self) -> pd.DataFrame:
        """All calls, with their time split into waiting, converting and copying.

        The rest of `seconds` is the time in which the program fills a reservation.
        """
        rows = self.record.of(*CALLS).reset_index(drop=True)
        is_get = rows["op"].isin(GETS)
        converts = is_get & (rows["detail"] == "reader")
        copy = rows["copy"].where(rows["op"] != "reserve", 0.0)
        return rows.assign(
            is_put=rows["op"].isin(PUTS),
            is_get=is_get,
            seconds=rows["wait"] + rows["copy"],
            wait_seconds=rows["wait"] - rows["convert"],
            convert_seconds=rows["convert"] + copy.where(converts, 0.0),
            copy_seconds=copy.where(~converts, 0.0),
        )

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes(self.record, self.calls)

    @cached_property
    def moves(self) -> pd.DataFrame:
        """The puts and gets that went well."""
        calls = self.calls
        return calls[(calls["is_put"] | calls["is_get"]) & (calls["error"] == "")]

    @cached_property
    def puts(self) -> pd.DataFrame:
        return self.moves[self.moves["is_put"]]

    @cached_property
    def gets(self) -> pd.DataFrame:
        return self.moves[self.moves["is_get"]]

    @cached_property
    def transfers(self) -> pd.DataFrame:
        moves = self.moves
        table = moves[["task", "rank", "op", "variable", "step", "box", "layout", "bytes"]]
        return table.assign(
            fetched_bytes=moves["fetched"],
            converted_by=moves["detail"].astype(str).where(moves["is_get"], ""),
            server=moves["server"],
            **moves[["start", "seconds", "wait_seconds", "convert_seconds", "copy_seconds"]],
            **moves[_EXTENT],
        ).reset_index(drop=True)

    @cached_property
    def holds(self) -> pd.DataFrame:
        """Summed puts have no holds in the trace: those of the rank that waited most stand in."""
        puts = self._throttled_puts
        waited = puts.groupby(["task", "rank"])["wait"].transform("sum")
        rank = puts.assign(waited=waited).sort_values("waited").groupby("task")["rank"].last()
        puts = puts[puts["rank"] == puts["task"].map(rank)]
        holds = with_plain_text(self.record.of("hold"))
        rows = pd.concat([holds, puts[holds.columns]])
        names = {"task": "writer", "detail": "reader", "wait": "seconds"}
        return rows.sort_values("start", kind="stable", ignore_index=True).rename(columns=names)[
            ["writer", "reader", "variable", "step", "start", "seconds", *_EXTENT]
        ]

    @cached_property
    def _throttled_puts(self) -> pd.DataFrame:
        """The summed puts that waited, with the reader whose queue was full as their `detail`.

        Of a variable's readers that can hold a writer back, that is the one that waits least.
        """
        puts = with_plain_text(self.puts[self.puts["is_summed"] & (self.puts["wait"] > 0)])
        waited = self.calls.groupby(["task", "rank"], observed=True)["wait"].sum()
        idle = waited.groupby("task", observed=True).min().to_dict()

        def slowest(variable: str) -> str:
            declared = self.record.summary["variables"].get(variable, {}).get("readers", {})
            blocking = [task for task, options in declared.items() if _blocks(options)]
            readers = blocking or self.readers.get(variable, [])
            return min(readers, key=lambda task: idle.get(task, 0.0), default="")

        readers = {name: slowest(name) for name in puts["variable"].unique()}
        return puts.assign(detail=puts["variable"].map(readers).astype(str))

    @cached_property
    def writers(self) -> dict[str, list[str]]:
        """The tasks that are declared to put each variable, or did."""
        declared = self.record.summary["variables"]
        return _by_variable(((v, t) for v in declared for t in declared[v]["writers"]), self.puts)

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        declared = self.record.summary["variables"]
        return _by_variable(((v, t) for v in declared for t in declared[v]["readers"]), self.gets)

    @cached_property
    def waits(self) -> pd.DataFrame:
        calls = self.calls
        cause = np.full(len(calls), "service", dtype=object)
        whom = np.full(len(calls), "", dtype=object)

        cause[calls["fetched"] > 0] = "network"
        was_put = self._put_times() <= calls["start"]
        was_there = was_put.where(~calls["is_summed"], calls["fetched"] > 0)
        lacks = (~calls["is_put"] & ~was_there).to_numpy()
        cause[lacks] = "data"
        names = calls["variable"].cat
        writers = np.array([self._writers_of(name) for name in names.categories], dtype=object)
        whom[lacks] = writers[names.codes[lacks]]

        # The longest of a step's holds is the one that ended the wait.
        keys = ["writer", "variable", "step"]
        holds = self.holds[self.holds["count"] == 1].sort_values("seconds")
        holds = holds.drop_duplicates(keys, keep="last").set_index(keys)
        at = ["task", "variable", "step"]
        until = _look_up(holds["start"] + holds["seconds"], calls, at)
        held = (calls["is_put"] & (calls["start"] < until)).to_numpy()
        whom[held] = _look_up(holds["reader"], calls[held], at)
        cause[held] = np.where(whom[held] == "", "memory", "queue")
        cause[self._throttled_puts.index] = "queue"
        whom[self._throttled_puts.index] = self._throttled_puts["detail"]

        return calls[["task", "rank", "op", "variable", "step", "start"]].assign(
            seconds=calls["wait_seconds"],
            cause=pd.Categorical(cause),
            waited_for=pd.Categorical(whom),
            error=calls["error"],
            **calls[_EXTENT],
        )

    def _put_times(self) -> pd.Series:
        """For each call, when its step's last put ended. Inside a summed row it is interpolated."""
        calls, puts = self.calls, self.puts
        keys = [puts["variable"], puts["step"]]
        ends = (puts["start"] + puts["span"]).groupby(keys, observed=True).max()
        times = _look_up(ends, calls, ["variable", "step"])
        unknown = calls[times.isna() & ~calls["is_summed"]].groupby("variable", observed=True)
        summed = set(puts["variable"][puts["is_summed"]].unique())
        for name, own in unknown:
            if name in summed:
                known = ends[name]
                times[own.index] = np.interp(own["step"], known.index, known, right=np.nan)
        return times

    def _writers_of(self, names: str) -> str:
        """The writers of a variable, or of several whose names are joined by spaces."""
        variables = [names] if names in self.writers else names.split(" ")
        return ", ".join(dict.fromkeys(t for v in variables for t in self.writers.get(v, [])))

    @cached_property
    def conversions(self) -> pd.DataFrame:
        what = ["variable", "step", "box", "layout", "bytes", "server"]
        gets = self.gets[self.gets["detail"] != ""]
        readers = gets[gets["detail"] == "reader"]
        by_readers = readers[["task", "rank", *what]].assign(
            by="reader",
            start=readers["start"] + readers["wait"].where(~readers["is_summed"], 0.0),
            seconds=readers["copy"],
            count=readers["count"],
            span=readers["span"].where(readers["is_summed"], readers["copy"]),
            ahead=False,
            outcome="used",
        )
        rows = self.record.of("convert", "plugin")
        served = gets[gets["detail"] != "reader"]
        keys = ["variable", "step"]
        is_used = _look_up(served.groupby(keys, observed=True).size(), rows, keys) > 0
        is_used |= rows["variable"].isin(served["variable"][served["is_summed"]])
        by_servers = rows[["rank", *what]].assign(
            task="",
            by="server",
            start=rows["start"] + rows["wait"],
            seconds=rows["copy"],
            count=1,
            span=rows["copy"],
            ahead=rows["detail"] == "ahead",
            outcome=np.select(
                [rows["error"] == "cancelled", rows["error"] != "", is_used],
                ["cancelled", "failed", "used"],
                "unused",
            ),
        )
        table = pd.concat([by_readers, by_servers]).sort_values("start", ignore_index=True)
        when = ["start", "seconds", "ahead", "outcome", *_EXTENT]
        return table[["by", "task", "rank", *what, *when]]

    @cached_property
    def memory(self) -> pd.DataFrame:
        rows = self.record.of("memory")
        # Keeps two samples of the same microsecond apart.
        tie = rows.groupby(["server", "start", "detail"], observed=True).cumcount()
        table = (
            rows.assign(time=rows["start"], tie=tie, detail=rows["detail"].astype(str))
            .pivot(index=["time", "tie", "server"], columns="detail", values="bytes")
            .reindex(columns=list(GAUGES))
        )
        table = table.groupby("server").ffill().fillna(0).astype("int64").add_suffix("_bytes")
        return table.reset_index().drop(columns="tie").rename_axis(columns=None)

    @cached_property
    def tasks(self) -> pd.DataFrame:
        record = self.record
        jobs = {name: record.jobs(name) for name in record.summary["tasks"]}
        table = pd.DataFrame(
            [
                (
                    record.state(name),
                    task["ranks"],
                    len(jobs[name]),
                    jobs[name][0][0] if jobs[name] else np.nan,
                    sum(end - start for start, end in jobs[name]),
                )
                for name, task in record.summary["tasks"].items()
            ],
            index=pd.Index(list(jobs), name="task"),
            columns=["status", "ranks", "jobs", "start", "seconds"],
        ).astype({"ranks": "int64", "jobs": "int64", "start": "float64", "seconds": "float64"})
        table = table.assign(**self._counts("task", table.index))
        spent = self.lanes.seconds_by_task()
        compute = (table["seconds"] * table["ranks"] - spent.sum(axis=1)).clip(lower=0)
        by_kind = {f"{kind}_seconds": spent[:, number] for number, kind in enumerate(KINDS)}
        return table.assign(compute_seconds=compute, **by_kind)

    @cached_property
    def variables(self) -> pd.DataFrame:
        names = pd.Index(list(self.writers | self.readers), name="variable")
        steps = count_steps(self.puts, "variable")
        table = pd.DataFrame(
            {
                "writers": [", ".join(self.writers.get(name, [])) for name in names],
                "readers": [", ".join(self.readers.get(name, [])) for name in names],
                "steps": _reindexed(steps, names, 0),
                **self._counts("variable", names),
            },
            index=names,
        )
        for side, moves in ("put", self.puts), ("get", self.gets):
            # Views in place, reservations and arrays in a message have no copy to time.
            copies = moves[(moves["op"] != "reserve") & (moves["copy"] > 0)]
            sums = copies.groupby("variable", observed=True)[["bytes", "copy"]].sum()
            table[f"{side}_bandwidth"] = _reindexed(sums["bytes"] / sums["copy"], names, np.nan)
        return table

    def _counts(self, key: str, names: pd.Index) -> dict[str, pd.Series]:
        counts = {}
        for side, moves in ("put", self.puts), ("get", self.gets):
            sums = moves.groupby(key, observed=True)[["count", "bytes"]].sum()
            counts[f"{side}s"] = _reindexed(sums["count"], names, 0)
            counts[f"{side}_bytes"] = _reindexed(sums["bytes"], names, 0)
        return counts


def count_steps(calls: pd.DataFrame, *keys: str) -> pd.Series:
    """For each value of `keys`, the different steps that these calls are for.

    A summed row does not list its steps. So its rank's are counted, and the highest count holds.
    """
    named = calls.groupby(list(keys), observed=True)["step"].nunique()
    if not calls["is_summed"].any():
        return named
    rank = list(dict.fromkeys([*keys, "task", "rank"]))
    is_new = ~calls.duplicated([*rank, "step"])
    steps = calls["steps"].where(calls["is_summed"], is_new.astype("int64"))
    by_rank = steps.groupby([calls[key] for key in rank], observed=True).sum()
    return by_rank.groupby(list(keys), observed=True).max().clip(lower=named)


def _blocks(reader: dict[str, Any]) -> bool:
    return reader.get("when_full") != "drop" and not reader.get("latest")


def _by_variable(declared: Iterable[tuple[str, str]], moves: pd.DataFrame) -> dict[str, list[str]]:
    seen = moves[["variable", "task"]].drop_duplicates().itertuples(index=False, name=None)
    tasks: dict[str, list[str]] = {}
    for variable, task in dict.fromkeys([*declared, *seen]):
        tasks.setdefault(variable, []).append(task)
    return tasks


def _reindexed(values: pd.Series, names: pd.Index, missing: float) -> pd.Series:
    return values.set_axis(values.index.astype(str)).reindex(names, fill_value=missing)


def _look_up(values: pd.Series, rows: pd.DataFrame, keys: list[str]) -> pd.Series:
    """For each row, the value that its keys index; NaN if there is none."""
    # Not `reindex`, which fails for some indexes with over 127 categories.
    return rows[keys].join(values.rename("value"), on=keys)["value"]
