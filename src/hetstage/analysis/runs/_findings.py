"""What held a run up, in plain words, and which setting would change that."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import yaml

from hetstage.analysis.runs._formatting import duration, percent
from hetstage.analysis.runs._tables import Tables, count_steps
from hetstage.analysis.runs._trace import OUTSIDE
from hetstage.base.sizes import format_size
from hetstage.base.text import counted, listed
from hetstage.workflow.launch.outcome import large_ensembles
from hetstage.workflow.spec.values import ARCHIVER_PREFIX, SOURCE_PREFIX

# A cost is reported from this share of a task's time on, and an expected cost from `_LARGE`.
_NOTABLE = 0.05
_LARGE = 0.2
_LONGEST_BACKLOG = 32
_MOST_OF_A_KIND = 4
_MOST_GROUPS = 100
# The launcher's own tasks, which users cannot tune.
_OWN_TASKS = (ARCHIVER_PREFIX, SOURCE_PREFIX)


@dataclass(frozen=True)
class Finding:
    """Something that cost a run time, data or memory."""

    kind: str
    text: str
    advice: str
    #: Lines of the workflow file that follow the advice; empty if it takes more than a setting.
    setting: str = ""
    #: The time that the advice could save a rank or a server, where that is known.
    seconds: float = 0.0

    def __str__(self) -> str:
        return " ".join(filter(None, [self.text, self.advice, self.setting]))


def find(tables: Tables) -> list[Finding]:
    """All findings, the costliest first."""

    def costliest(findings: Iterator[Finding] | list[Finding]) -> list[Finding]:
        return sorted(findings, key=lambda finding: -finding.seconds)

    return costliest([one for rule in _RULES for one in costliest(rule(tables))[:_MOST_OF_A_KIND]])


def _setting(*path: object) -> str:
    """A line of a workflow file: `_setting("data", "u", "queue", 8)` is `data: {u: {queue: 8}}`."""
    *keys, tree = [item.replace("$", "$$") if isinstance(item, str) else item for item in path]
    for key in reversed(keys[1:]):
        tree = {key: tree}
    flow = yaml.safe_dump(tree, default_flow_style=True, allow_unicode=True, width=math.inf)
    return f"{keys[0]}: {flow.strip()}"


def _policy(variable: str, policy: str) -> str:
    return _setting("data", variable, "policy", policy)


def _declared(tables: Tables, task: str) -> str:
    """The task's name in the workflow file."""
    return tables.record.summary["tasks"].get(task, {}).get("ensemble") or task


def _read_setting(tables: Tables, task: str, variable: str, key: str, value: object) -> str:
    if task.startswith(ARCHIVER_PREFIX):
        return _setting("data", variable, key, value)
    return _setting("tasks", _declared(tables, task), "reads", variable, key, value)


def _union_seconds(spans: pd.DataFrame) -> float:
    """The time that at least one of these spans covers. They are sorted by their starts.

    The waits within summed spans come one after another, so they add up.
    """
    single, summed = spans[spans["count"] == 1], spans[spans["count"] > 1]
    ends = (single["start"] + single["seconds"]).cummax()
    added = ends - np.maximum(single["start"], ends.shift(fill_value=-np.inf))
    return float(added.sum() + summed["seconds"].sum())


def _share(tables: Tables, task: str, seconds: float) -> float:
    whole = float(tables.tasks["seconds"].get(task, 0.0))
    return min(seconds / whole, 1.0) if whole and task != OUTSIDE else 0.0


def _largest_groups(
    tables: Tables, rows: pd.DataFrame, keys: list[str], column: str
) -> Iterator[tuple[Any, pd.DataFrame]]:
    """The groups with the largest sums of `column`, as looking at thousands would take minutes.

    If the first key is a task, the largest group of a large ensemble stands for all its copies.
    """
    grouped, large = rows.groupby(keys, observed=True), large_ensembles(tables.record.summary)
    sums = grouped[column].sum().sort_values(ascending=False, kind="stable")
    chosen: dict[object, tuple[str, ...]] = {}
    for names in sums.index.to_frame().itertuples(index=False, name=None):
        is_copy = keys[0] in ("task", "writer") and _declared(tables, names[0]) in large
        chosen.setdefault(_declared(tables, names[0]) if is_copy else names, names)
    for names in sorted(itertools.islice(chosen.values(), _MOST_GROUPS)):
        yield names, grouped.get_group(names)


def _costs(
    tables: Tables, calls: pd.DataFrame, column: str, least: float, *keys: str
) -> Iterator[tuple[tuple[str, ...], float, str]]:
    """Mean seconds per rank in `column`, by task and `keys`, if at least the share `least`.

    Yields the group's keys, the seconds, and both seconds and share as text.
    """
    sums = calls.groupby(["task", *keys, "rank"], observed=True)[column].sum()
    means = sums.groupby(["task", *keys], observed=True).mean().reset_index()
    for names, own in _largest_groups(tables, means, ["task", *keys], column):
        seconds = float(own[column].iloc[0])
        share = _share(tables, names[0], seconds)
        if share >= least and not names[0].startswith(_OWN_TASKS):
            yield names, seconds, f"{duration(seconds)}, {percent(share)} of its time"


def _holds(tables: Tables) -> Iterator[Finding]:
    holds = tables.holds[tables.holds["reader"] != ""]
    holds = holds.assign(whom=holds["reader"].map(partial(_declared, tables)))
    puts = tables.puts.assign(end=tables.puts["start"] + tables.puts["span"])
    streams = puts.groupby(["task", "variable"], observed=True).agg(
        first=("start", "min"), last=("end", "max")
    )
    streams["steps"] = count_steps(puts, "task", "variable")
    keys = ["writer", "whom", "variable"]
    for (writer, whom, variable), own in _largest_groups(tables, holds, keys, "seconds"):
        seconds = _union_seconds(own)
        share = _share(tables, writer, seconds)
        if share < _NOTABLE or (writer, variable) not in streams.index:
            continue
        first, last, steps = streams.loc[(writer, variable)]
        when = "in the course" if (own["count"] > 1).any() else f"at {own['step'].nunique():,}"
        text = (
            f"{whom!r} held {writer!r} back for {duration(seconds)}, {percent(share)} of that "
            f"task's time: its queue of {variable!r} was full {when} of "
            f"{counted(int(steps), 'step')}."
        )
        yield Finding("held", text, *_hold_advice(tables, own, last - first, steps), seconds)


def _hold_advice(tables: Tables, holds: pd.DataFrame, span: float, steps: float) -> tuple[str, str]:
    """The advice and the setting for one reader's holds of a stream of `span` seconds."""
    reader, variable = holds.iloc[0][["reader", "variable"]]
    readers = tables.record.summary["variables"].get(variable, {}).get("readers", {})
    options = readers.get(reader, {})
    queue, every = options.get("queue", 1), options.get("every", 1)
    wanted, free = steps / every, max(span - _union_seconds(holds), 1e-6)
    if reader.startswith(ARCHIVER_PREFIX):
        advice = "Put the archive on a faster disk, or let more steps wait for it."
        return advice, _read_setting(tables, reader, variable, "queue", 4 * queue)

    # The steps that the writer would have put in the longest stretch of holds.
    firsts = holds.drop_duplicates("step")
    stretches = firsts["seconds"].groupby((firsts["step"].diff() > every).cumsum()).sum()
    backlog = math.ceil(min(stretches.max() / free, 1) * wanted)
    # A reader that starts late has one long hold, and then short ones while it catches up.
    lengths = np.sort(firsts["seconds"])[::-1].cumsum()
    counts = firsts.sort_values("seconds", ascending=False)["count"].cumsum()
    long_holds = counts.iloc[np.searchsorted(lengths, 0.8 * lengths[-1])]
    if 2 * long_holds <= wanted - queue and backlog <= _LONGEST_BACKLOG:
        advice = "It keeps up most of the time, so a longer queue would bridge the delays."
        return advice, _read_setting(tables, reader, variable, "queue", queue + backlog)

    slower = "It is the slower of the two, so a longer queue only puts the wait off."
    factor = max(2, math.ceil(min(span / free, wanted)))
    if options.get("share"):
        ensemble = _declared(tables, reader)
        copies = sum(_declared(tables, task) == ensemble for task in readers)
        setting = _setting("tasks", ensemble, "copies", factor * copies)
        return f"{slower} Let more copies share the steps.", setting
    advice = (
        f"{slower} Give it more `ranks`, let it skip what it cannot take (`when_full: drop`), or "
        "have it read fewer steps."
    )
    return advice, _read_setting(tables, reader, variable, "every", every * factor)


def _memory(tables: Tables) -> Iterator[Finding]:
    peaks = tables.memory.groupby("server")[["used_bytes", "spilled_bytes"]].max()
    if peaks.empty:
        return
    servers = tables.record.summary["servers"]
    limits = [server["stats"].get("memory_bytes", 0) for server in servers]
    limit = max([*limits, peaks["used_bytes"].max()])

    def raised(size_bytes: float) -> str:
        return _setting("staging", "memory", f"{math.ceil(size_bytes / 2**20)}MiB")

    for_memory = tables.holds[tables.holds["reader"] == ""]
    for (writer,), own in _largest_groups(tables, for_memory, ["writer"], "seconds"):
        seconds = _union_seconds(own)
        if (share := _share(tables, writer, seconds)) >= _NOTABLE:
            yield Finding(
                "memory",
                f"{writer!r} waited {duration(seconds)}, {percent(share)} of its time, for staging "
                f"memory to put {listed(own['variable'].unique())}.",
                "Let blocks `spill`, have readers release steps sooner, or raise the memory.",
                raised(2 * limit),
                seconds,
            )
    if spilled := peaks["spilled_bytes"].max():
        yield Finding(
            "spilled",
            f"Up to {format_size(spilled)} of a server's blocks went to disk.",
            "Keep fewer steps (`queue`, `window`, `keep`), or raise the memory.",
            raised(1.1 * (limit + spilled)),
        )


def _times_converted(done: pd.DataFrame, puts: pd.DataFrame) -> pd.DataFrame:
    """By variable, layout and step: the `seconds` of conversions, and how many `times` an element
    had one. A variable with summed rows has one line, for all its `steps`."""
    summed = {*puts["variable"][puts["is_summed"]], *done["variable"][done["count"] > 1]}
    lengths = count_steps(puts, "variable").to_dict()
    done, puts = (
        x.assign(step=x["step"].mask(x["variable"].isin(summed), -1)) for x in (done, puts)
    )
    step = ["variable", "layout", "step"]
    lines = done.groupby(step, observed=True)[["bytes", "seconds"]].sum()
    names = lines.index.get_level_values("variable")
    lines["steps"] = [lengths.get(name, 1) if name in summed else 1 for name in names]
    # Readers may ask for the same box, or cut the same array in different ways.
    boxed = done[done["box"] != ""].groupby([*step, "server", "box"], observed=True)
    same = boxed["count"].sum().groupby(step, observed=True).max().reindex(lines.index)
    sizes = puts.groupby(["variable", "step"], observed=True)["bytes"].sum()
    whole = sizes.reindex(lines.index.droplevel("layout")).to_numpy()
    return lines.assign(times=np.fmax(same // lines["steps"], lines["bytes"] // whole))


def _repeats(tables: Tables) -> Iterator[Finding]:
    done = tables.conversions
    done = done[(done["outcome"] == "used") & (done["seconds"] > 0)]
    steps = _times_converted(done, tables.puts)
    by_whom = done.groupby(["variable", "layout"], observed=True)["task"].unique()
    for (variable, layout), own in _largest_groups(
        tables, steps, ["variable", "layout"], "seconds"
    ):
        repeated = own[own["times"] >= 2]
        if 2 * len(repeated) <= len(own):
            continue
        times = int(repeated["times"].mode().max())
        seconds = float((repeated["seconds"] * (1 - 1 / repeated["times"])).sum())
        tasks = [task for task in by_whom[variable, layout] if task]
        if tasks and tables.record.policy(variable) != "rasar":
            advice, policy = "Have the server convert it once, for all who ask.", "rasar"
        else:
            advice, policy = "Ask for the same box, or have whole blocks converted once.", "rasia"
        yield Finding(
            "repeated",
            f"The same elements of {variable!r} were converted to {layout} "
            f"{'twice' if times == 2 else f'{times} times'} at {repeated['steps'].sum():,} of "
            f"{counted(own['steps'].sum(), 'step')}, by {listed(tasks) or 'the servers'}. "
            f"The repeats took {duration(seconds)} in all.",
            advice,
            _policy(variable, policy),
            seconds,
        )


def _unused_conversions(tables: Tables) -> Iterator[Finding]:
    done = tables.conversions[tables.conversions["by"] == "server"]
    for (variable, layout), own in _largest_groups(tables, done, ["variable", "layout"], "seconds"):
        wasted = own[own["outcome"].isin(["unused", "cancelled"])]
        if 2 * len(wasted) <= len(own) or len(wasted) < 3:
            continue
        if wasted["ahead"].any():
            advice, policy = "The readers came first, and converted for themselves.", "rad"
        else:
            advice, policy = "Have only that converted which readers have asked for before.", "sahr"
        yield Finding(
            "unused",
            f"No reader used {len(wasted):,} of the servers' {counted(len(own), 'conversion')} of "
            f"{variable!r} to {layout}, which had room for {format_size(wasted['bytes'].sum())}.",
            advice,
            _policy(variable, policy),
            float(wasted["seconds"].sum()),
        )


def _converting(tables: Tables) -> Iterator[Finding]:
    costs = _costs(tables, tables.gets, "convert_seconds", _NOTABLE, "variable", "layout", "op")
    for (task, variable, layout, op), seconds, cost in costs:
        text = f"{task!r} spent {cost}, on conversions of {variable!r} to {layout}."
        is_sahr = tables.record.policy(variable) == "sahr"
        if op == "get" and (layout in ("C", "F") or layout.startswith("(")):
            advice = "Write in that layout, or take a `view`, which the server can convert ahead."
            yield Finding(
                "converting", text, advice, "" if is_sahr else _policy(variable, "sahr"), seconds
            )
        elif is_sahr:
            advice = "They were not ready ahead: leave the server a core, or write in that layout."
            yield Finding("converting", text, advice, seconds=seconds)
        else:
            advice = "Have the server convert what is asked for ahead, on a core that is idle."
            yield Finding("converting", text, advice, _policy(variable, "sahr"), seconds)


def _copying(tables: Tables) -> Iterator[Finding]:
    advice = {
        "put": "Compute into `stage.reserve`, or put with `borrow=True` what is seldom read.",
        "get": "`stage.view` copies nothing if the box lies in one block on the same host.",
        "view": "A view is a copy if its box spans several blocks. Take one for each block.",
    }
    costs = _costs(tables, tables.moves, "copy_seconds", _LARGE, "variable", "op")
    for (task, variable, op), seconds, cost in costs:
        text = f"{task!r} spent {cost}, copying {variable!r} {'in' if op == 'put' else 'out'}."
        yield Finding("copying", text, advice[op], seconds=seconds)


def _gpu_detours(tables: Tables) -> Iterator[Finding]:
    crossings = tables.record.of("bus")
    # What other servers hold comes through the host whatever the budget.
    crossings = crossings[crossings["fetched"] == 0]
    servers = tables.record.summary["servers"]
    on_gpu, on_host = (
        max((server["stats"].get(peak, 0) for server in servers), default=0)
        for peak in ("peak_gpu_bytes", "peak_resident_bytes")
    )
    for variable, own in crossings.groupby("variable", observed=True):
        down, up = own[own["detail"] == "to host"], own[own["detail"] == "to GPU"]
        down, up = down[down["step"].isin(up["step"])], up[up["step"].isin(down["step"])]
        if up.empty:
            continue
        seconds = float(up.groupby(["task", "rank"], observed=True)["copy"].sum().mean())
        size_bytes = 1.1 * (on_gpu + max(on_host, down["bytes"].max()))
        yield Finding(
            "gpu",
            f"{counted(down['step'].nunique(), 'step')} of {variable!r} went from a GPU through "
            f"the host's memory to a GPU: {format_size(down['bytes'].sum())} down the bus, and "
            f"{format_size(up['bytes'].sum())} up again.",
            "Give staging more of the GPU." if on_gpu else "Let the blocks stay on the GPU.",
            _setting("staging", "gpu_memory", f"{math.ceil(size_bytes / 2**20)}MiB"),
            seconds,
        )


def _waiting(tables: Tables) -> Iterator[Finding]:
    waits = tables.waits
    starved = waits[(waits["cause"] == "data") & (waits["waited_for"] != "")]
    for (task, writers), seconds, cost in _costs(tables, starved, "seconds", 0.5, "waited_for"):
        # If the writer was held back, the cause lies with another reader.
        held = _union_seconds(tables.holds[tables.holds["writer"].isin(writers.split(", "))])
        if held < _LARGE * seconds:
            whom = listed(writers.split(", "))
            advice = f"The run is no quicker than {whom}, so that is where more `ranks` would help."
            yield Finding("idle", f"{task!r} waited {cost}, for {whom}.", advice)
    remote = waits[waits["cause"] == "network"]
    for (task, variable), seconds, cost in _costs(tables, remote, "seconds", _LARGE, "variable"):
        writer = _declared(tables, tables.writers[variable][0])
        yield Finding(
            "network",
            f"{task!r} waited {cost}, for {variable!r} to come from other servers.",
            "Run it on its writer's hosts, and have each rank read what is written on its own.",
            _setting("tasks", _declared(tables, task), "near", writer),
            seconds,
        )


def _stragglers(tables: Tables) -> Iterator[Finding]:
    keys = ["task", "variable", "step"]
    puts = tables.puts[tables.puts["op"] == "put"]
    # Summed rows do not say when each step was put.
    timed = ~puts.groupby(keys[:2], observed=True)["is_summed"].transform("any").astype(bool)
    firsts = puts[timed].drop_duplicates([*keys, "rank"])
    median = firsts.groupby(keys, observed=True)["start"].transform("median")
    lasts = firsts.assign(lag=firsts["start"] - median).drop_duplicates(keys, keep="last")
    for (task, variable), own in _largest_groups(tables, lasts[lasts["lag"] > 0], keys[:2], "lag"):
        rank = own["rank"].mode()[0]
        lags = own["lag"][own["rank"] == rank]
        period = np.ptp(own["start"].to_numpy()) / max(len(own) - 1, 1)
        is_late = len(lags) > max(0.75 * len(own), 3) and lags.median() > _LARGE * period
        # Without a barrier the lag accumulates, so count at most one period for each step.
        seconds = float(np.minimum(lags, period).sum())
        if is_late and _share(tables, task, seconds) >= _NOTABLE:
            yield Finding(
                "straggler",
                f"Rank {rank} of {task!r} was the last to put {len(lags):,} of "
                f"{counted(len(own), 'step')} of {variable!r}, typically {duration(lags.median())} "
                "after the median rank.",
                "A step is complete only with its last block. Look at that rank's work and host.",
                seconds=seconds,
            )


def _losses(tables: Tables) -> Iterator[Finding]:
    for name, variable in tables.record.summary["variables"].items():
        for task, reader in variable["readers"].items():
            dropped = reader["missed"]["dropped"] if "missed" in reader else reader["skipped"]
            if dropped and reader.get("when_full") == "drop" and not reader["latest"]:
                yield Finding(
                    "skipped",
                    f"{task!r} lost {dropped:,} of "
                    f"{counted(variable['steps_complete'], 'step')} of {name!r} to a full queue.",
                    "If it needs them all, let it hold the writer back.",
                    _read_setting(tables, task, name, "when_full", "block"),
                )


def _unread(tables: Tables) -> Iterator[Finding]:
    unread = tables.variables.query("put_bytes > 0 and gets == 0")
    if len(unread) and tables.record.status == "done":
        yield Finding(
            "unread",
            f"Nobody read {listed(unread.index)}: {format_size(unread['put_bytes'].sum())}.",
            "To keep it beyond the run, give it an `archive`. Otherwise it need not be put.",
        )


def _timeouts(tables: Tables) -> Iterator[Finding]:
    late = tables.calls[tables.calls["error"] == "timeout"]
    for (task, variable), seconds, cost in _costs(tables, late, "wait", _NOTABLE, "variable"):
        text = f"{task!r} spent {cost}, in calls for {variable!r} that timed out."
        advice = "To take data only if it is there, use `stage.latest`."
        yield Finding("timeout", text, advice, seconds=seconds)


def _trace_gaps(tables: Tables) -> Iterator[Finding]:
    if lost := int(tables.record.of("dropped")["bytes"].sum()):
        yield Finding(
            "dropped",
            f"The trace lacks {counted(lost, 'event')}, so the figures here are too low.",
            "The file system was full or too slow. Choose another `--run-dir`.",
        )


_RULES: tuple[Callable[[Tables], Iterator[Finding]], ...] = (
    _trace_gaps,
    _holds,
    _memory,
    _repeats,
    _unused_conversions,
    _converting,
    _copying,
    _gpu_detours,
    _waiting,
    _stragglers,
    _losses,
    _unread,
    _timeouts,
)
