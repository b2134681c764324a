import os
import re
import signal
import subprocess
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.exchange import burst, cli, contenders, report, rig
from benchmarks.exchange.burst import Burst, Part
from benchmarks.exchange.cases import GROUPS, Case, Pattern
from benchmarks.exchange.programs import ROOT

GRID = Case("grid", "a grid", (12, 13), variables=2, writers=3, readers=2, reader_axis=1)
CHANGING = Case("changing", "a row", (40,), pattern=Pattern.CHANGING)


def timed_rows(capsys, *argv):
    """The language of each row that a quick run prints, and how many times it has."""
    cli.main(["--quick", *argv])
    rows = re.findall(r"^\| [^|]+ \| (Python|C) (\|.*)", capsys.readouterr().out, re.MULTILINE)
    return [(language, len(re.findall(r"\d [µm]?s \|", rest))) for language, rest in rows]


def test_a_quick_run_times_hetstage_and_mpi_from_both_languages(capsys):
    assert timed_rows(capsys, "changing", "--only", "hetstage,mpi") == [("Python", 2), ("C", 2)]


@pytest.mark.full
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("argv", "rows"),
    [
        (["round-trip", "--only", "step,mpi"], [("Python", 2), ("C", 2)]),
        (["crowded-2x96cubed", "--only", "hetstage,mpi"], [("Python", 2), ("C", 2)]),
        (["cubes", "--language", "c", "--against", str(ROOT)], [("C", 3)]),
        (["250x501x263", "--only", "hetstage-to-f,view,h5py-to-f"], [("Python", 4)]),
        (["sum-250x501x263"], [("Python", 2)]),
        (["local-1KiB", "--only", "hetstage"], [("Python", 1), ("C", 1)]),
    ],
    ids=["round trip", "crossing", "blocks", "layouts", "sums", "local blocks"],
)
def test_a_quick_run_times_every_pattern(capsys, argv, rows):
    assert timed_rows(capsys, *argv) == rows


@pytest.mark.full
@pytest.mark.timeout(600)
def test_a_quick_run_times_both_engines_of_adios2(capsys):
    subprocess.run(["scripts/adios2-environment", "build/adios2"], cwd=ROOT, check=True)
    rows = timed_rows(capsys, "50x1KiB", "changing", "local-1KiB", "--only", "ssc,sst")
    assert rows == [("Python", 2)] * 2 + [("C", 2)] * 2 + [("Python", 1), ("C", 1)]


@pytest.mark.full
@pytest.mark.parametrize("name", ["mpi", "hetstage"])
def test_a_crash_costs_a_peer_its_cell_and_hetstage_the_run(capsys, monkeypatch, name):
    connect = rig.Job.connect

    def connect_and_crash(job, library):
        connect(job, library)
        if job.contender.name == name:
            os.kill(job.readers[0].pid, signal.SIGKILL)

    monkeypatch.setattr(rig.Job, "connect", connect_and_crash)
    with pytest.raises(rig.JobFailed) if name == "hetstage" else nullcontext():
        cli.main(["--quick", "1KiB", "--only", "hetstage,mpi", "--language", "python"])
    assert ("s | failed |" in capsys.readouterr().out) == (name == "mpi")


@pytest.mark.full
def test_a_quick_run_measures_those_that_wait(capsys):
    cli.main(["--quick", "idle", "--language", "python"])
    assert len(re.findall(r"use of a core \| [\d.e+-]+% \|", capsys.readouterr().out)) == 3


@pytest.mark.parametrize(
    ("argv", "complaint"),
    [
        (["1KB"], "no row '1KB'"),
        (["round-trip", "--only", "ssc"], "no 'ssc', but hetstage, mpi, step"),
        (["--against", "nowhere"], "make build"),
    ],
)
def test_bad_arguments_are_refused(argv, complaint, capsys):
    with pytest.raises(SystemExit):
        cli.main(argv)
    assert complaint in capsys.readouterr().err


def test_the_mean_is_over_the_better_engine_of_each_row_and_needs_them_all(capsys):
    def row(case, ssc, sst):
        figures = {"hetstage": 1, "ssc": ssc, "sst": sst, "mpi": 0.1}
        return report.Row("one-to-one", case, "C", figures, {name: name for name in figures})

    cases = GROUPS["one-to-one"]
    rows = [row(case, 18, 99) for case in cases[:4]] + [row(case, 99, 0.5) for case in cases[4:]]
    report.print_all(rows, [], cores=2)
    assert re.findall(r"ADIOS2's, (.*)", capsys.readouterr().out) == [
        "geometric mean | 3x | at least 2x | met |",
        "at worst | 0.5x | at least 1x | **missed** |",
    ]
    report.print_all(rows[1:], [], cores=2)
    assert "geometric mean" not in capsys.readouterr().out


def sample(case):
    return Burst(case, contenders.PLAIN, range(5, 15), range(8, 12), ROOT)


def test_only_the_steady_state_is_timed(monkeypatch):
    taken = []
    monkeypatch.setattr(burst.time, "monotonic", lambda: len(taken))
    assert sample(GRID).timed_part(taken.append(step) for step in range(10)) == (3, 7)
    assert len(taken) == 10


def deliver(case, spoil=lambda steps: steps):
    """Copies the writers' steps to the last reader, which checks them."""
    run, reader = sample(case), Part(case, case.names, False, case.readers - 1, "F")
    steps = np.zeros((len(run.steps), case.variables, *case.shape))
    for rank in range(case.writers):
        writer = Part(case, case.names, True, rank, "C")
        writer.fill(run)
        for whole, _ in zip(steps, writer.produce(run.steps), strict=True):
            whole[(slice(None), *writer.box)] = writer.arrays

    def arrivals():
        for step, whole in enumerate(spoil(steps), run.steps.start):
            for array, variable in zip(reader.arrays, whole, strict=True):
                array[...] = variable[reader.box]
            yield reader.data[: reader.length(step)] if reader.changing else None

    run.timed_part(reader.consume(run.steps, arrivals()))
    reader.check(run)


@pytest.mark.parametrize("case", [GRID, CHANGING], ids=["grid", "changing"])
@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda steps: [steps[0], *steps[:-1]], "wrong stamp at step 6"),
        (lambda steps: steps[:-1], "shorter"),
        (lambda steps: np.where(steps == 5.5 + 8, 0, steps), "wrong data"),
    ],
    ids=["stale step", "lost step", "one element"],
)
def test_a_faulty_transport_gets_no_figure(case, spoil, complaint):
    deliver(case)
    with pytest.raises(ValueError, match=complaint):
        deliver(case, spoil)


def test_a_step_of_the_wrong_length_gets_no_figure():
    part = Part(replace(CHANGING, shape=(400,)), ["u"], False, 0, "C")
    with pytest.raises(ValueError, match="wrong length at step 5"):
        next(part.consume(range(5, 6), iter([np.full(part.length(4), 5.0)])))
