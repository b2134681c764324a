"""Flow control looks again only at the waits that an event may concern, and must miss none."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from stage.harness import PATIENCE, until
from stage.plans import offered, put_half, put_steps, stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan


@pytest.fixture
def in_thread(cleanup):
    pool = ThreadPoolExecutor(8)
    cleanup.callback(pool.shutdown, wait=False)
    return pool.submit


def past_holes(steps):
    while True:
        with suppress(hs.MissingData):
            yield from steps
            return


@pytest.mark.parametrize("names", ["u", "uvw"])
@pytest.mark.parametrize("seed", range(3))
def test_ranks_that_wait_are_offered_what_one_that_asks_anew_is(workflow, in_thread, names, seed):
    chance = random.Random(seed)
    readers = [ReaderPlan(task, queue=100) for task in ("waiter", "asker")]
    run = workflow(
        [TaskPlan("sim", 2), TaskPlan("waiter", 2), "asker"],
        *(VariablePlan(name, [WriterPlan("sim")], readers) for name in names),
    )
    sims, asking = run.start("sim"), run.start("asker").steps(list(names), timeout=0)
    expected, seen = [], [[], []]

    def follow(stage, found):
        found.extend(past_holes(stage.steps(list(names))))

    loops = [in_thread(follow, *each) for each in zip(run.start("waiter"), seen, strict=True)]
    # After the first, each rank leaves out some of its halves, and some steps are left out by all.
    steps = [0, *sorted(chance.sample(range(1, 16), 10))]
    left = {
        (name, rank): [step for step in steps if not step or chance.random() < 0.9]
        for name in names
        for rank in (0, 1)
    }
    while left:
        name, rank = key = chance.choice(list(left))
        run.waiting("waiter", 2)
        put_half(sims[rank], left[key].pop(0), rank, name)
        if not left[key]:
            del left[key]
        expected.extend(offered(past_holes(asking)))
        until(lambda: seen == [expected, expected])
    run.end("sim")
    expected.extend(offered(past_holes(asking)))
    for loop in loops:
        loop.result(PATIENCE)
    assert expected
    assert seen == [expected, expected]


def test_a_wait_for_several_names_shows_the_first_that_is_lacking(workflow):
    run = workflow(["sim", "ana"], *map(stream, "uvw"))
    sim = run.start("sim")
    ana = run.run("ana", lambda stage: next(stage.steps(["u", "v", "w"])))
    for lacking, name in "uv", "uu", "ww":
        assert f"next step of {lacking!r}" in run.waiting("ana")
        put_steps(sim, [0], name)
    assert ana.result() == 0


@pytest.mark.parametrize("how", ["end", "finish"])
def test_a_get_hears_of_the_end_of_the_one_rank_that_it_waits_for(workflow, how):
    run = workflow([TaskPlan("sim", 5), "ana"], stream())
    sims, ana = run.start("sim"), run.start("ana")
    for sim, step in zip(sims, [1, 1, 0, 1, 1], strict=True):
        put_half(sim, step, 0)
    wanted = ana.get_async("u", 0)
    for rank in range(3):
        run.waiting("ana")
        run.end("sim", rank) if how == "end" else sims[rank].finish("u")
    with pytest.raises(hs.MissingData, match="hole"):
        wanted.result(PATIENCE)


def test_one_of_several_held_puts_times_out_and_the_others_go_on(workflow):
    run = workflow([TaskPlan("sim", 3), "ana"], stream(queue=1))
    sims, ana = run.start("sim"), run.start("ana")
    put_steps(sims[0], [0])
    held = [
        sims[rank].put_async("u", value(1, 2), 1, box=box, shape=4)
        for rank, box in enumerate([slice(0, 2), slice(2, 4)])
    ]
    run.waiting("sim", 2)
    with pytest.raises(hs.StageTimeout, match="queue of"):
        put_steps(sims[2], [1])
    ana.get("u", 0)
    for put in held:
        put.result(PATIENCE)
    assert ana.get("u", 1).tolist() == [1] * 4
