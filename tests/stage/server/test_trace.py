"""What the servers write down about calls, holds, conversions and memory."""

import csv
import os

import numpy as np
import pytest
from stage.arrays import ramp
from stage.harness import MIB, until, until_stats, until_waits
from stage.plans import put_steps, stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, VariablePlan, WriterPlan

pytestmark = pytest.mark.deployments("lone")

PLUGINS = """
import hetstage as hs

@hs.reorg("traced_half")
def half(block):
    return block[::2]

@hs.reorg("traced_fault")
def fault(block):
    raise KeyError
"""


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace.csv"


def cells(text, ops, *columns):
    rows = csv.DictReader(text.splitlines()[1:])
    return [tuple(row[column] for column in columns) for row in rows if row["op"] in ops.split()]


def ended(service, trace):
    service.close()
    return trace.read_text()


def test_each_put_and_get_has_a_line(serve, connect, trace):
    service, name = serve(trace=trace, policy="rad"), 'a, "b"'
    with connect(service) as stage:
        stage.put(name, ramp(100, 100), 3)
        stage.get(name, 3, box=slice(50), layout="F")
        stage.view(name, 3, box=np.s_[::-2, 5])
        stage.get(name, 3, box=np.s_[4:4])
    text = ended(service, trace)
    assert cells(text, "put get view", "op", "step", "bytes", "layout", "box", "detail") == [
        ("put", "3", "80000", "C", "[0:100, 0:100]", ""),
        ("get", "3", "40000", "F", "[0:50, 0:100]", "reader"),
        ("view", "3", "400", "C", "[1:100:2, 5:6]", ""),
        ("get", "3", "0", "C", "[4:4, 0:100]", ""),
    ]
    who = ("", str(os.getpid()), name, "")
    assert set(cells(text, "put get view", "task", "rank", "variable", "error")) == {who}


def test_a_view_is_timed_as_a_copy_only_if_it_is_one(serve, connect, trace):
    service = serve(trace=trace, policy="rad")
    with connect(service) as stage:
        stage.put("u", ramp(100, 100))
        views = [stage.view("u", layout=layout) for layout in "CF"]
    text = ended(service, trace)
    assert [
        (by, float(copy) > 0, error)
        for by, copy, error in cells(text, "view", "detail", "copy", "error")
    ] == [
        ("", False, ""),
        ("reader", True, ""),
    ]
    assert (views[0] == views[1]).all()


def test_a_servers_conversions_and_those_who_wait_for_them(serve, connect, trace, tmp_path):
    (tmp_path / "plugins.py").write_text(PLUGINS)
    service = serve(trace=trace, policy="rasar", plugins=[tmp_path / "plugins.py"])
    with connect(service) as stage:
        stage.put("u", ramp(200, 100), 2)
        for layout in ("F", "F", "traced_half"):
            stage.get("u", 2, box=np.s_[:100], layout=layout)
        with pytest.raises(hs.PluginError):
            stage.get("u", 2, layout="traced_fault")
    text = ended(service, trace)
    assert cells(text, "convert plugin", "variable", "step", "box", "layout", "bytes", "error") == [
        ("u", "2", "[0:100, 0:100]", "F", "80000", ""),
        ("u", "2", "[0:100, 0:100]", "traced_half", "80000", ""),
        ("u", "2", "[0:200, 0:100]", "traced_fault", "160000", "plugin"),
    ]
    assert float(cells(text, "convert", "copy")[0][0]) > 0
    gets = cells(text, "get", "detail", "convert", "error")
    assert [(by, float(seconds) > 0, error) for by, seconds, error in gets] == [
        ("server", True, ""),
        ("server", False, ""),
        ("server", True, ""),
        ("", True, "plugin"),
    ]


def test_a_hold_names_each_reader_whose_queue_is_full(workflow, trace):
    readers = [ReaderPlan("quick", queue=1), ReaderPlan("slow", queue=1), ReaderPlan("roomy")]
    tasks = ["sim", "quick", "slow", "roomy"]
    run = workflow(tasks, VariablePlan("u", [WriterPlan("sim")], readers), trace=trace)
    sim, quick, slow, _ = map(run.start, tasks)
    put_steps(sim, [0])
    second = sim.put_async("u", value(1), 1)
    run.waiting("sim")
    quick.get("u", 0)
    slow.get("u", 0)
    second.result()
    text = ended(run.service, trace)
    assert cells(text, "hold", "task", "variable", "step", "detail") == [
        ("sim", "u", "1", "quick"),
        ("sim", "u", "1", "slow"),
    ]
    (shorter,), (longer,) = cells(text, "hold", "wait")
    assert 0 < float(shorter) < float(longer) <= float(cells(text, "put", "wait")[1][0])


def test_a_hold_for_memory_names_no_reader(workflow, trace):
    run = workflow(["sim", "ana"], stream(), trace=trace, memory=MIB)
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, [0], count=MIB // 8)
    second = sim.put_async("u", value(1, MIB // 8), 1)
    assert "staging is full" in run.waiting("sim")
    ana.release("u", 0)
    second.result()
    holds = cells(ended(run.service, trace), "hold", "task", "step", "detail", "error")
    assert holds == [("sim", "1", "", "")]


def test_waits_that_come_to_nothing_say_why(workflow, trace):
    run = workflow(["sim", "ana"], stream(), trace=trace)
    ana = run.start("ana")
    with pytest.raises(hs.StageTimeout):
        ana.get("u", 0, timeout=0.01)
    child = run.run("ana", lambda stage: stage.get("u", 1))
    until_waits(run.control)
    child.kill()
    until(lambda: not run.status()["waits"])
    run.outsider().get_async("v", 7)
    until_waits(run.control)
    text = ended(run.service, trace)
    assert cells(text, "get", "step", "error") == [
        ("0", "timeout"),
        ("1", "died"),
        ("7", "unfinished"),
    ]


def test_the_briefest_peak_of_memory_is_there(serve, connect, trace):
    service = serve(trace=trace)
    stage = connect(service)
    for count in (10, 20, 1000, 30):
        stage.put("u", ramp(count))
        stage.delete("u")
    until_stats(stage, resident_bytes=0)
    samples = cells(ended(service, trace), "memory", "detail", "bytes")
    used = [int(size) for kind, size in samples if kind == "used"]
    assert (max(used), used[-1]) == (8000, 0)


@pytest.mark.deployments("group")
def test_a_get_tells_what_came_from_other_servers(serve, connect, trace):
    service = serve(trace=trace, policy="rasar")
    with connect(service) as writer, connect(service) as reader:
        servers = [str(stage._client.server()) for stage in (writer, reader)]
        writer.put("u", ramp(50, 10), box=slice(50), shape=(100, 10))
        reader.put("u", ramp(50, 10), box=slice(50, 100), shape=(100, 10))
        reader.get("u", box=slice(40), layout="F")
    assert cells(ended(service, trace), "get", "fetched", "detail", "server") == [
        ("3200", "sender", servers[1])
    ]


def test_a_stalled_file_stalls_no_put_and_its_losses_are_counted(serve, connect, trace):
    os.mkfifo(trace)
    service, name, puts = serve(trace=trace), '"' * 255, 36_000
    with trace.open() as pipe:
        stage = connect(service)
        for _ in range(puts):
            stage.put(name, 1.0)
        lines = [pipe.readline()]
        while ",dropped," not in lines[-1]:
            lines.append(pipe.readline())
    text = "".join(lines)
    dropped = int(cells(text, "dropped", "bytes")[0][0])
    assert 0 < puts - len(cells(text, "put", "op")) <= dropped < puts
