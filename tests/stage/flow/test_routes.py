"""Steady streams, which go through shared logs, and what takes them back to the server."""

import csv
import ctypes
import itertools
import os
import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from stage.arrays import assert_same, ramp
from stage.harness import KIB, MIB, die, until
from stage.plans import is_held_back, put_half, put_steps, restart, stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

pytestmark = pytest.mark.deployments("lone")

PAIR = ["sim", "ana"]
#: Steps after which any of these streams has its route.
WARM = 80


def arenas():
    """The address ranges of this process' routes that it can write to."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [line.split()[0] for line in lines if "hetstage-route" in line and " rw" in line]
    return [tuple(int(end, 16) for end in span.split("-")) for span in spans]


@contextmanager
def stopped(service):
    """No call that needs the server can return meanwhile."""
    os.kill(service.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(service.pid, signal.SIGCONT)


class Pair:
    """One writer and one reader of `u`, in lock-step."""

    def __init__(self, run):
        self.run, self.sim, self.ana = run, run.start("sim"), run.start("ana")
        self.steps = self.ana.steps("u")
        self.exchange(range(WARM))
        assert len(arenas()) == 2

    def put(self, steps):
        for step in steps:
            self.sim.put("u", value(step), step)

    def take(self, steps):
        for step in steps:
            assert next(self.steps) == step
            assert_same(self.ana.get("u", step), value(step))

    def exchange(self, steps):
        for step in steps:
            self.put([step])
            self.take([step])


@pytest.fixture
def pair(workflow):
    return Pair(workflow(PAIR, stream()))


def test_a_steady_stream_needs_no_server(pair):
    with stopped(pair.run.service):
        pair.exchange(range(WARM, 1000))


@pytest.mark.parametrize("in_blocks", [False, True])
def test_many_ranks_variables_and_changing_shapes_need_no_server(workflow, in_blocks):
    plans = [VariablePlan(name, [WriterPlan("sim")], [ReaderPlan("ana")]) for name in "uv"]
    run = workflow([TaskPlan("sim", 3), TaskPlan("ana", 2)], *plans)
    writers, readers = run.start("sim"), run.start("ana")
    loops = [reader.steps(["u", "v"]) for reader in readers]

    def exchange(step):
        field = ramp(9, 6 + step % 3, start=step)
        for rank, writer in enumerate(writers):
            rows = np.s_[3 * rank : 3 * rank + 3]
            with writer.step(step) if in_blocks else memoryview(b""):
                part = np.asfortranarray(field[rows])
                writer.put("u", part, step, box=rows, shape=field.shape, attrs={"time": step / 7})
                writer.put("v", -field[rows], step, box=rows, shape=field.shape)
        for rank, (reader, loop) in enumerate(zip(readers, loops, strict=True)):
            assert next(loop) == step
            info = reader.info("u", step)
            assert (info.shape, info.attrs) == (field.shape, {"time": step / 7})
            assert_same(reader.get("u", step, box=np.s_[::-2, rank::2]), field[::-2, rank::2])
            assert_same(reader.get("v", step, box=4), -field[4])

    for step in range(WARM):
        exchange(step)
    with stopped(run.service):
        for step in range(WARM, 2 * WARM):
            exchange(step)


def test_gets_with_any_order_and_halo_need_no_server(workflow):
    run = workflow(PAIR, stream())
    sim, ana = run.start("sim"), run.start("ana")
    loop = ana.steps("u")

    def exchange(step):
        field = ramp(4, 5, 6, start=step)
        sim.put("u", field, step)
        assert next(loop) == step
        turned = ana.get("u", step, layout=(1, 2, 0))
        assert_same(turned, field)
        assert turned.transpose(1, 2, 0).flags.c_contiguous
        padded = ana.get("u", step, box=np.s_[:2, :2, :], halo=(1, 1, 0), periodic=(0,))
        assert_same(padded, field[[3, 0, 1, 2], :3])
        assert_same(ana.get("u", step, box=np.s_[:2, :2], halo=1), field[:3, :3])

    for step in range(WARM):
        exchange(step)
    with stopped(run.service):
        for step in range(WARM, 2 * WARM):
            exchange(step)
    with pytest.raises(ValueError, match="does not fit a result of 3"):
        ana.get("u", step, layout=(1, 0))


@pytest.mark.full
def test_a_server_does_not_grow_behind_a_pinned_step(workflow):
    run = workflow(PAIR, stream())
    sim, ana = run.start("sim"), run.start("ana")
    loop, heap_bytes = ana.steps("u"), {}
    for step in range(12_001):
        sim.put("u", value(step), step)
        assert next(loop) == step
        if step == 0:
            pinned = ana.to_dask("u", 0)
        elif step % 6000 == 0:
            status = Path(f"/proc/{run.service.pid}/status").read_text()
            heap_bytes[step] = int(status.split("RssAnon:")[1].split()[0]) * KIB
    assert heap_bytes[12_000] - heap_bytes[6000] < MIB
    assert_same(pinned.compute(), value(0))


def test_gets_with_a_window_and_every_need_no_server(workflow):
    run = workflow(PAIR, stream(window=2, every=3))
    sim, ana = run.start("sim"), run.start("ana")

    def exchange(steps):
        for step in steps:
            sim.put("u", value(step), step)
            for wanted in [step, max(step - 3, 0)] * (step % 3 == 0):
                assert_same(ana.get("u", wanted), value(wanted))

    exchange(range(WARM))
    with stopped(run.service):
        exchange(range(WARM, 301))
    with pytest.raises(hs.MissingData, match="already released"):
        ana.get("u", 294)
    assert_same(ana.get("u", 297), value(297))
    assert run.missed("u") == {}


def test_the_queue_holds_a_writer_back_and_the_status_says_so(pair):
    pair.put(range(WARM, WARM + 4))
    writer = threading.Thread(target=pair.put, args=([WARM + 4],))
    writer.start()
    assert f"step {WARM + 4} of 'u': the queue of 'ana' is full" in pair.run.waiting("sim")
    assert len(arenas()) == 2
    pair.take([WARM])
    writer.join()
    assert is_held_back(pair.sim, WARM + 5)
    pair.take(range(WARM + 1, WARM + 5))


def test_the_status_and_the_trace_count_every_call(workflow, tmp_path):
    pair = Pair(workflow(PAIR, stream(), trace=tmp_path / "trace.csv"))
    pair.exchange(range(WARM, 3000))
    pair.put([3000])
    size = value(0).nbytes
    for _ in "on the route", "after it":
        u = pair.run.variable("u")
        assert (u["steps_complete"], u["latest_step"], u["bytes_put"]) == (3001, 3000, 3001 * size)
        assert (u["steps_held"], u["readers"][0]["reached"]) == (2, 2999)
        tasks = {task["name"]: task for task in pair.run.status()["tasks"]}
        assert (tasks["sim"]["puts"], tasks["ana"]["gets"]) == (3001, 3000)
        pair.sim.close()
    pair.run.service.close()
    rows = list(csv.DictReader((tmp_path / "trace.csv").read_text().splitlines()[1:]))
    gets = [row for row in rows if row["op"] == "get"]
    assert sum(int(row["count"]) for row in gets) == 3000 > len(gets)
    assert sum(int(row["bytes"]) for row in gets) == 3000 * size
    assert {row["box"] for row in gets if row["count"] == "1"} == {f"[0:{len(value(0))}]"}


def test_what_a_killed_writer_has_put_is_safe(workflow):
    run = workflow(PAIR, stream())
    ana = run.start("ana")

    def program(sim):
        for step in range(500):
            sim.put("u", value(step), step)
        assert arenas()
        with sim.step(500) as step:
            step.put("u", value(500))
            die()

    sim = run.run("sim", program)
    steps = ana.steps("u")
    for step in range(500):
        if step == 497:
            until(sim.has_died)
            run.end("sim", failure="was killed")
        assert next(steps) == step
        assert_same(ana.get("u", step), value(step))
    with pytest.raises(hs.PeerFailed, match="was killed"):
        next(steps)


def test_a_restarted_writer_repeats_the_steps_of_its_route(workflow):
    run = workflow([TaskPlan("sim", restarts=True), "ana"], stream())
    sim, ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u")
    for step in range(0, 600, 3):
        sim.put("u", value(step), step)
        assert next(steps) == step
    assert len(arenas()) == 2
    sim = restart(run, "sim", sim)
    with pytest.raises(hs.WorkflowError, match="without putting this one"):
        sim.put("u", value(0), 301)
    for step in range(303, 603, 3):
        sim.put("u", value(-step), step)
    assert_same(ana.get("u", 597), value(597))
    assert_same(ana.get("u", next(steps)), value(-600))


def test_the_steps_of_a_writer_that_has_ended_are_not_passed_over(workflow):
    writers = [WriterPlan("spinup"), WriterPlan("sim")]
    run = workflow(["spinup", *PAIR], VariablePlan("u", writers, [ReaderPlan("ana", queue=200)]))
    spinup, sim, ana = run.start("spinup"), run.start("sim"), run.start("ana")
    put_steps(spinup, range(30))
    run.end("spinup")
    put_steps(sim, range(30, 150))
    steps = ana.steps("u")
    for step in range(400):
        put_steps(sim, [step + 150])
        assert_same(ana.get("u", next(steps)), value(step))
    assert len(arenas()) == 2


@pytest.mark.parametrize("first", range(30, 36))
def test_a_block_commits_its_put_of_an_undeclared_variable(workflow, first):
    run = workflow([TaskPlan("sim", 2), "ana"], stream())
    writers, ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u")
    for step in range(first + 2):
        with writers[0].step(step) as lagging:
            if step == first:
                lagging.put("extra", value(step))
            with writers[1].step(step):
                put_half(writers[1], step, 1)
            put_half(writers[0], step, 0)
        assert next(steps) == step
    assert_same(ana.get("extra", first, timeout=0), value(first))


def test_a_mesh_that_is_put_once_does_not_keep_blocks_from_their_route(workflow):
    run = workflow(PAIR, stream(), stream("mesh"))
    sim, ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u")
    sim.put("config", value(0))

    def exchange(numbers):
        for step in numbers:
            with sim.step(step) as block:
                block.put("u", value(step))
                if step % 500 == 0:
                    block.put("mesh", value(step, MIB))
            assert next(steps) == step

    exchange(range(WARM))
    assert_same(ana.view("mesh", 0), value(0, MIB))
    with stopped(run.service):
        exchange(range(WARM, 500))
    exchange([500])
    assert_same(ana.get("mesh", 500), value(500, MIB))
    with pytest.raises(hs.MissingData, match="never put"):
        ana.get("mesh", 499)


@pytest.mark.parametrize("is_waiting", [False, True])
def test_a_get_learns_that_blocks_on_a_route_have_left_the_mesh_out(workflow, is_waiting):
    run = workflow(PAIR, stream(), stream("mesh"))
    sim, ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u")
    early = ana.get_async("mesh", WARM, timeout=5) if is_waiting else None
    for step in range(WARM + 1):
        with sim.step(step) as block:
            block.put("u", value(step))
            if step == 0:
                block.put("mesh", value(step))
        assert next(steps) == step
    with pytest.raises(hs.MissingData, match="never put"):
        early.result() if early else ana.get("mesh", WARM, timeout=0)


def test_a_get_of_a_step_that_was_closed_empty_fails_while_the_writer_goes_on(workflow):
    run = workflow(PAIR, stream(window=1))
    ana = run.start("ana")

    def program(sim):
        for step in itertools.count():
            with sim.step(step) as block:
                if step < 200:
                    block.put("u", value(step))

    run.run("sim", program)
    for step in range(200):
        assert_same(ana.get("u", step), value(step))
    with pytest.raises(hs.MissingData, match="never put"):
        ana.get("u", 200)


def test_a_reader_that_has_ended_misses_the_steps_of_a_route(workflow):
    plan = VariablePlan("u", [WriterPlan("sim")], [ReaderPlan("ana"), ReaderPlan("brief")])
    run = workflow([*PAIR, "brief"], plan)
    run.start("brief").close()
    run.end("brief")
    Pair(run).exchange(range(WARM, 300))
    run.end("sim")
    assert run.missed("u", 1) == {"ended": 300}


def test_a_late_put_is_compared_with_what_was_given(pair):
    pair.put([WARM - 1])
    with pytest.raises(hs.WorkflowError, match="already been given"):
        pair.sim.put("u", value(0), WARM - 1)


def test_a_put_into_a_step_that_nobody_has_been_given_wins(pair):
    pair.sim.put("u", value(0), WARM)
    pair.put([WARM])
    pair.take([WARM])


def test_other_calls_find_the_steps_of_a_route_and_it_comes_back(pair):
    pair.put([WARM, WARM + 1])
    with pair.run.outsider() as outsider:
        assert outsider.latest("u") == WARM + 1
    view = pair.ana.view("u", WARM - 1)
    pair.take([WARM, WARM + 1])
    pair.exchange(range(WARM + 2, 400))
    with stopped(pair.run.service):
        pair.exchange(range(400, 500))
    assert_same(view, value(WARM - 1))
    assert pair.run.missed("u") == {}


def test_a_writer_passes_a_full_queue_when_its_reader_waits_for_it(workflow):
    late = VariablePlan("late", [WriterPlan("sim")], [ReaderPlan("ana")])
    pair = Pair(workflow(PAIR, stream(), late))
    awaited = pair.ana.get_async("late")
    pair.put(range(WARM, WARM + 8))
    pair.sim.put("late", value(1))
    assert_same(awaited.result(), value(1))
    pair.take(range(WARM, WARM + 8))


def test_a_deadlock_on_routes_is_proved(workflow):
    back = VariablePlan("back", [WriterPlan("ana")], [ReaderPlan("sim", window=1)])
    run = workflow(PAIR, stream(window=1), back)

    def sim(stage):
        for step in range(1000):
            if step < 200:
                stage.put("u", value(step), step)
            stage.get("back", step)

    def ana(stage):
        for step in range(1000):
            stage.put("back", stage.get("u", step), step)

    run.run("sim", sim)
    run.run("ana", ana)
    assert sorted(until(lambda: run.status()["deadlock"])) == [
        "task 'ana' waits for step 200 of 'u' from 'sim'",
        "task 'sim' waits for step 200 of 'back' from 'ana'",
    ]


def test_a_route_gives_its_memory_to_a_put_that_needs_it(workflow):
    pair = Pair(workflow(PAIR, stream(), memory=MIB))
    pair.put([WARM])
    large = np.ones(MIB - 4 * KIB, np.uint8)
    pair.run.outsider().put("large", large)
    assert pair.sim.stats()["peak_resident_bytes"] <= MIB
    pair.take([WARM])


def test_a_wait_on_a_route_times_out_and_ends_with_its_writer(pair):
    with pytest.raises(hs.StageTimeout, match="'sim' rank 0 is at step"):
        pair.ana.get("u", WARM, timeout=0.01)
    pair.exchange(range(WARM, 400))
    ended = []
    reader = threading.Thread(target=lambda: ended.append(list(pair.steps)))
    reader.start()
    assert "the next step of 'u' from 'sim'" in pair.run.waiting("ana")
    pair.sim.finish("u")
    reader.join()
    assert ended == [[]]


def test_a_wait_on_a_route_ends_with_the_server(pair):
    os.kill(pair.run.service.pid, signal.SIGKILL)
    with pytest.raises(hs.PeerFailed):
        next(pair.steps)


def test_a_forked_child_cannot_use_its_parents_route(pair, fork):
    with pytest.raises(hs.HetstageError, match="forked"):
        fork(lambda: pair.put([WARM])).result()
    with stopped(pair.run.service):
        pair.exchange([WARM])


def test_ranks_that_disagree_on_a_shape_fail_the_stream(workflow):
    run = workflow([TaskPlan("sim", 2), "ana"], stream())
    writers, ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u")
    for step in range(WARM + 1):
        for rank, writer in enumerate(writers):
            shape = (2 + (step == WARM and rank == 1),)
            writer.put("u", np.ones(1), step, box=slice(rank, rank + 1), shape=shape)
        if step < WARM:
            assert next(steps) == step
    writers[0].close()
    with pytest.raises(hs.WorkflowError, match=rf"step {WARM}.* has shape \(2,\), not \(3,\)"):
        writers[1].close()
    run.end("sim")
    with pytest.raises(hs.PeerFailed, match="was lost"):
        next(steps)


@pytest.mark.parametrize("byte", [0x00, 0x5A, 0xFC, 0xFF])
def test_a_scribbled_route_fails_its_stream_and_no_other(workflow, byte):
    other = VariablePlan("other", [WriterPlan("ana")], [ReaderPlan("sim")])
    pair = Pair(workflow(PAIR, stream(), other))
    pair.put([WARM])
    start, end = min(arenas(), key=lambda span: span[1] - span[0])
    ctypes.memset(start, byte, end - start)
    pair.run.status()
    pair.ana.put("other", value(1))
    assert_same(pair.sim.get("other"), value(1))
    pair.run.end("sim")
    with pytest.raises(hs.PeerFailed, match="was lost"):
        list(pair.steps)
