"""Traces in which a row stands for many calls."""

import base64
import json
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from analysis.test_findings import GETS, PUTS, READERS, conversion, rows
from analysis.test_report import Parsed
from analysis.written import MIB, event, get, put, summed, written

import hetstage as hs
from hetstage.analysis.runs import _charts

STEPS = range(100)


def stream(make, offset=0.0, **columns):
    """A call every tenth of a second."""
    return [make(step / 10 + offset, step, **columns) for step in STEPS]


def load(folder, events, *arguments, **options):
    folder.mkdir()
    return written(folder, events, *arguments, **options)


def test_the_tables_have_the_same_totals_however_calls_are_summed(tmp_path):
    streams = [
        *(stream(put, variable=v, rank=r, copy=0.01) for v in "uv" for r in range(2)),
        stream(put, 0.02, variable="v", rank=1, copy=0.01),  # A second block.
        stream(get, 0.04, wait=0.01, copy=0.01, layout="F", detail="reader"),
        stream(get, 0.07, variable="v", copy=0.02),
    ]
    for number, calls in enumerate(streams[:4]):  # Those of one rank come one after another.
        for call in calls:
            call["start"] += 0.01 * (number // 2)
    streams[3:5] = [sorted(streams[3] + streams[4], key=lambda call: call["start"])]
    tasks = {"sim": 2, "ana": 1}
    single = load(tmp_path / "single", [call for calls in streams for call in calls], tasks)
    events = [
        row
        for n, calls in enumerate(streams, 1)
        for row in (*calls[: 2 * n], summed(calls[2 * n : 50]), summed(calls[50:]))
    ]
    run = load(tmp_path / "summed", events, tasks)
    pd.testing.assert_frame_equal(run.tasks, single.tasks)
    pd.testing.assert_frame_equal(run.variables, single.variables)
    for name in "transfers", "waits", "conversions":
        ours, theirs = (getattr(each, name)[["count", "seconds"]].sum() for each in (run, single))
        pd.testing.assert_series_equal(ours, theirs)


def test_a_summed_wait_is_for_data_or_for_the_reader_that_waits_least(tmp_path):
    reader = {"skipped": 0, "queue": 4, "every": 1, "latest": False}
    readers = {"ana": reader, "b": reader, "c": reader | {"when_full": "drop"}}
    events = [
        summed(stream(put, wait=0.06)),
        summed(stream(put, 0.001, rank=1, wait=0.05)),
        summed(stream(get, 0.061, wait=0.001)),
        summed(stream(get, 0.062, task="b", wait=0.03)),
        get(20, 50, task="c"),
        get(21, 100, task="c"),
    ]
    variables = {"u": {"writers": ["sim"], "readers": readers}}
    run = written(tmp_path, events, READERS | {"sim": 2}, variables=variables)
    assert rows(run.waits, "cause", "waited_for", "count") == [
        *[("queue", "ana", 100)] * 2,
        *[("data", "sim", 100)] * 2,
        ("service", "", 1),
        ("data", "sim", 1),
    ]
    assert rows(run.holds.round(6), "writer", "reader", "seconds", "span") == [
        ("sim", "ana", 6, 9.96)
    ]


CASES = {
    "a smooth run": ([stream(put), stream(get, 0.05)], {}, None),
    "a slow reader": (
        [stream(put, wait=0.06), stream(get, 0.07)],
        {},
        "'ana' held 'sim' back for 6 s, 60% of that task's time: its queue of 'u' was full in the "
        "course of 100 steps. It is the slower",
    ),
    "an idle reader": ([stream(put), stream(get, wait=0.07)], {}, "'ana' waited 7 s, 70%"),
    "copies": ([stream(put, copy=0.03), stream(get, 0.05)], {}, "'sim' spent 3 s, 30%"),
    "three readers of a box": (
        [stream(put)]
        + [
            stream(get, 0.05, task=task, bytes=8, layout="F", detail="reader", copy=0.001)
            for task in ("ana", "b", "c")
        ],
        {"tasks": READERS, "policy": "rad"},
        "to F 3 times at 100 of 100 steps, by 'ana', 'b' and 'c'. The repeats took 200 ms",
    ),
    "readers of unknown boxes": (
        [stream(put)]
        + [
            stream(get, 0.05, rank=rank, bytes=8, layout="F", detail="reader", copy=0.001, box="")
            for rank in range(3)
        ],
        {"tasks": {"sim": 1, "ana": 3}},
        None,
    ),
    "a rank whose rows begin later": (
        [stream(get, 0.05), *(stream(put, 0.04 * (rank == 1), rank=rank) for rank in range(3))],
        {"tasks": {"sim": 3, "ana": 1}},
        None,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_findings_take_a_summed_row_for_all_its_calls(tmp_path, case):
    streams, options, words = CASES[case]
    events = [summed(calls[first : first + 10]) for calls in streams for first in STEPS[::10]]
    found = written(tmp_path, events, **options).findings
    assert [words in str(finding) for finding in found] == ([True] if words else [])


def test_a_servers_conversion_may_have_served_a_summed_get(tmp_path):
    events = [*PUTS, summed(GETS) | {"detail": "server"}, *map(conversion, range(10))]
    assert set(written(tmp_path, events).conversions["outcome"]) == {"used"}


def overlapping(folder):
    sums = {"count": 1000, "steps": 1000, "step": 999}
    return written(
        folder,
        [
            put(2, copy=1, span=4, **sums),
            put(4, copy=2, span=4, variable="v", **sums),
            event("ana", "steps", 0, wait=5, span=12, **sums),
        ],
    )


def test_charts_spread_a_summed_row_over_its_span(tmp_path, monkeypatch):
    monkeypatch.setattr(_charts, "MOST_CALLS", 0)
    monkeypatch.setattr(_charts, "_MOST_BINS", 6)
    run = overlapping(tmp_path)
    assert run.seconds == 12
    packed = Parsed(run.report().read_text()).data["timeline"]["shares"]
    shares = np.frombuffer(zlib.decompress(base64.b64decode(packed)), "u1").reshape(2, 6, 3) / 255
    np.testing.assert_allclose(shares[0, :, 2], [0, 0.25, 0.75, 0.5, 0, 0], atol=0.01)
    np.testing.assert_allclose(shares[1, :, 0], 5 / 12, atol=0.01)
    rates = _charts.traffic(run._tables.puts, 12).reshape(6, -1)
    np.testing.assert_allclose(rates.mean(axis=1) / MIB, [0, 0.25, 0.5, 0.25, 0, 0], atol=1e-4)


def test_perfetto_gets_a_summed_row_as_one_span(tmp_path):
    found = json.loads(overlapping(tmp_path).to_perfetto().read_text())["traceEvents"]
    begin, end = (each for each in found if each["name"] == "put v, summed")
    assert (begin["ts"], end["ts"]) == (4_000_000, 8_000_000)
    assert (begin["args"]["count"], begin["args"]["copy_seconds"]) == (1000, 2)
    assert not any(each["ph"] == "X" for each in found)


def test_the_sample_of_version_2_loads(tmp_path):
    run = hs.load_run(Path(__file__).with_name("samples") / "trace-2.csv")
    assert rows(run.variables, "steps", "puts", "get_bytes") == [(50_001, 50_001, 50_001 * 1024)]
    assert run.tasks.loc["ana", "wait_seconds"] == pytest.approx(0.16009)
    assert "summed up" in run.report(tmp_path).read_text()
