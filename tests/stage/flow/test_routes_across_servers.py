"""Routes whose ranks are on several servers, as they are on several hosts."""

import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from stage.arrays import assert_same, ramp
from stage.flow import test_routes
from stage.flow.test_routes import PAIR, WARM, Pair
from stage.harness import KIB, MIB
from stage.plans import stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

pytestmark = pytest.mark.deployments("group")


def arena_files():
    """They stay the same for as long as no call has gone to flow control."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if "hetstage-route" in line}


class Grid:
    """Three writers of rows and two readers of columns, each on the next server."""

    ROWS = tuple(np.s_[4 * rank : 4 * rank + 4] for rank in range(3))
    COLUMNS = (np.s_[:, 0:3], np.s_[::-2, 5:7])

    def __init__(self, workflow, in_blocks=False, **options):
        plans = [VariablePlan(x, [WriterPlan("sim")], [ReaderPlan("ana", **options)]) for x in "uv"]
        self.run = workflow([TaskPlan("sim", 3), TaskPlan("ana", 2)], *plans)
        self.writers, self.readers = self.run.start("sim"), self.run.start("ana")
        self.loops = [reader.steps(["u", "v"]) for reader in self.readers]
        self.in_blocks, self.every = in_blocks, options.get("every", 1)
        self.exchange(range(WARM))
        self.files = arena_files()
        assert len(self.files) == 3

    @staticmethod
    def field(step):
        return ramp(12, 8, start=step)

    def put(self, step, ranks=range(3)):
        field = self.field(step)
        for rank in ranks:
            writer, rows = self.writers[rank], self.ROWS[rank]
            with writer.step(step) if self.in_blocks else nullcontext():
                part, attrs = np.asfortranarray(field[rows]), {"time": step} if rank == 1 else None
                writer.put("u", part, step, box=rows, shape=field.shape, attrs=attrs)
                writer.put("v", -field[rows], step, box=rows, shape=field.shape)

    def take(self, step):
        for reader, loop, box in zip(self.readers, self.loops, self.COLUMNS, strict=True):
            assert next(loop) == step
            info = reader.info("u", step)
            assert (info.shape, info.attrs, len(info.blocks)) == ((12, 8), {"time": step}, 3)
            assert_same(reader.get("u", step, box=box), self.field(step)[box])
            assert_same(reader.get("v", step, box=1), -self.field(step)[1])

    def exchange(self, steps):
        for step in steps:
            self.put(step)
            if step % self.every == 0:
                self.take(step)


@pytest.mark.parametrize(
    ("in_blocks", "every"), [(False, 1), pytest.param(True, 3, marks=pytest.mark.full)]
)
def test_a_steady_stream_stays_on_its_route_and_sends_only_what_is_got(workflow, in_blocks, every):
    grid = Grid(workflow, in_blocks, every=every)
    before = grid.run.status()["stats"]["network_bytes"]
    grid.exchange(range(WARM, WARM + 120))
    sent = grid.run.status()["stats"]["network_bytes"] - before
    assert arena_files() == grid.files
    # Of `u`, each reader needs the bounds of its box in the two blocks that are not on its server.
    homes = [writer._client.server() for writer in grid.writers]
    elements = sum(
        (12 if rank == 0 else 6 if block == 0 else 8) + 8 * (block == 0)
        for rank, reader in enumerate(grid.readers)
        for block, home in enumerate(homes)
        if home != reader._client.server()
    )
    assert sent == 120 // every * elements * grid.field(0).itemsize
    assert grid.run.variable("u")["steps_complete"] == -(-(WARM + 120) // every)


@pytest.mark.full
def test_a_get_of_another_box_is_right_and_the_next_route_has_it(workflow):
    grid = Grid(workflow)
    for step in range(WARM, 400):
        grid.exchange([step])
        assert_same(grid.readers[0].get("v", step), -grid.field(step))
        if step == 300:
            files = arena_files()
    assert grid.files != files == arena_files()
    assert len(files) == 3


@pytest.mark.full
def test_the_later_of_two_puts_on_different_servers_wins(workflow):
    grid = Grid(workflow)
    grid.put(WARM, [2, 1])
    expected = grid.field(WARM)
    expected[:9] = -1
    grid.writers[0].put("u", expected[:9], WARM, box=np.s_[:9], shape=expected.shape)
    assert_same(grid.readers[0].get("u", WARM), expected)


@pytest.mark.full
def test_a_get_of_what_has_been_put_does_not_wait_for_the_other_ranks(workflow):
    grid = Grid(workflow)
    for reader in grid.readers:
        reader.release("v", WARM - 1)
    grid.put(WARM, [0])
    assert_same(grid.readers[0].get("v", WARM, box=1), -grid.field(WARM)[1])


@pytest.mark.full
def test_a_step_that_one_rank_leaves_out_is_an_error_for_readers_elsewhere(workflow):
    grid = Grid(workflow)
    grid.put(WARM, [0, 1])
    grid.put(WARM + 1)
    with pytest.raises(hs.MissingData):
        grid.take(WARM)


@pytest.mark.full
def test_a_rank_that_disagrees_on_the_shape_is_told_at_once(workflow):
    grid = Grid(workflow)
    grid.put(WARM, [0])
    with pytest.raises(ValueError, match=r"has shape \(12, 8\), not \(13, 8\)"):
        grid.writers[1].put("u", grid.field(0)[4:8], WARM, box=grid.ROWS[1], shape=(13, 8))


@pytest.mark.full
def test_the_slowest_reader_on_any_server_holds_all_writers_back(workflow):
    grid = Grid(workflow, queue=2)
    grid.put(WARM)
    grid.put(WARM + 1)
    assert next(grid.loops[0]) == WARM
    threads = [threading.Thread(target=grid.put, args=(WARM + 2, [rank])) for rank in range(3)]
    for thread in threads:
        thread.start()
    assert "the queue of 'ana' is full" in grid.run.waiting("sim", 3)
    assert next(grid.loops[1]) == WARM
    for thread in threads:
        thread.join()
    grid.take(WARM + 1)
    assert arena_files() == grid.files


@pytest.mark.full
def test_large_blocks_are_left_to_the_movers(workflow):
    run = workflow(PAIR, stream(window=1))
    sim, ana = run.start("sim"), run.start("ana")
    assert sim._client.server() != ana._client.server()
    for step in range(2 * WARM):
        sim.put("u", value(step, 9 * KIB), step)
        assert_same(ana.get("u", step), value(step, 9 * KIB))
    assert not arena_files()


@pytest.mark.full
@pytest.mark.parametrize(("rows_got", "arenas"), [(500, 2), (520, 0)])
def test_a_step_that_is_too_large_for_one_message_gets_no_route(workflow, rows_got, arenas):
    run = workflow(PAIR, stream(queue=1), memory=1536 * MIB)
    sim, ana = run.start("sim"), run.start("ana")
    loop = ana.steps("u")
    for step in range(9):
        field = ramp(520, 8 * KIB, start=step)
        for row, block in enumerate(field):
            sim.put("u", block, step, box=row, shape=field.shape)
        assert next(loop) == step
        assert_same(ana.get("u", step, box=np.s_[:rows_got]), field[:rows_got])
    assert len(arena_files()) == arenas


@pytest.mark.full
@pytest.mark.parametrize(
    "check",
    [
        test_routes.test_the_queue_holds_a_writer_back_and_the_status_says_so,
        test_routes.test_a_late_put_is_compared_with_what_was_given,
        test_routes.test_a_put_into_a_step_that_nobody_has_been_given_wins,
        test_routes.test_a_wait_on_a_route_times_out_and_ends_with_its_writer,
    ],
)
def test_a_pair_is_treated_as_on_one_server(workflow, check):
    pair = Pair(workflow(PAIR, stream()))
    assert len(arena_files()) == 2
    check(pair)


@pytest.mark.full
@pytest.mark.parametrize(
    "check",
    [
        test_routes.test_what_a_killed_writer_has_put_is_safe,
        test_routes.test_a_restarted_writer_repeats_the_steps_of_its_route,
        test_routes.test_the_steps_of_a_writer_that_has_ended_are_not_passed_over,
        test_routes.test_a_get_of_a_step_that_was_closed_empty_fails_while_the_writer_goes_on,
        test_routes.test_a_reader_that_has_ended_misses_the_steps_of_a_route,
        test_routes.test_a_writer_passes_a_full_queue_when_its_reader_waits_for_it,
        test_routes.test_a_deadlock_on_routes_is_proved,
    ],
)
def test_a_workflow_is_treated_as_on_one_server(workflow, check):
    check(workflow)
