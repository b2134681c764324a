"""Workflows with random ranks, options and memory, whose processes run as they will."""

import numpy as np
import pytest
from stage.arrays import assert_same, pick, ramp
from stage.harness import POLICIES, until_stats

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

SHAPE = (90, 100)
SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(8, 60))]


def writer(steps, rank, ranks, shape):
    def write(stage):
        mine = hs.decompose(SHAPE, ranks, rank)
        for step in steps:
            block = ramp(*SHAPE, start=step)[mine]
            if step % 3:
                stage.put("u", block, step, box=mine, shape=shape)
                continue
            with stage.reserve("u", step, dtype="f8", box=mine, shape=shape, layout="F") as place:
                place[...] = block
            del place
        stage.finish("u")

    return write


def reader(rank, ranks, layout):
    def read(stage):
        mine, seen = hs.decompose(SHAPE, ranks, rank), []
        for step in stage.steps("u"):
            fetch = stage.view if step % 2 else stage.get
            assert_same(fetch("u", step, box=mine, layout=layout), ramp(*SHAPE, start=step)[mine])
            seen.append(step)
        return seen

    return read


@pytest.mark.parametrize("seed", SEEDS)
def test_every_reader_gets_its_steps_and_all_memory_comes_back(workflow, tmp_path, seed):
    rng = np.random.default_rng(seed)
    ranks = {task: int(rng.integers(1, 4)) for task in ("sim", "a", "b")}
    steps = [0, *sorted(rng.choice(np.arange(1, 90), 60, replace=False).tolist())]
    plans = [
        ReaderPlan(
            task,
            every=pick(rng, [1, 1, 2, 5]),
            window=pick(rng, [0, 0, 1, 2]),
            queue=pick(rng, [1, 2, 8]),
            **pick(rng, [{}, {}, {"drop": True}, {"latest": True}]),
        )
        for task in "ab"
    ]
    shape, spill = pick(rng, [SHAPE, SHAPE, None]), pick(rng, [tmp_path, False])
    run = workflow(
        [TaskPlan(*task) for task in ranks.items()],
        VariablePlan("u", [WriterPlan("sim")], plans),
        policy=pick(rng, POLICIES),
        memory=ramp(*SHAPE).nbytes * (1 if spill else 6 if shape else 100),
        spill=spill,
    )
    readers = {
        task: [run.run(task, reader(n, ranks[task], layout), n) for n in range(ranks[task])]
        for task, layout in zip("ab", "CF", strict=True)
    }
    count = ranks["sim"]
    for child in [run.run("sim", writer(steps, n, count, shape), n) for n in range(count)]:
        child.result()
    for plan in plans:
        first, *others = (child.result() for child in readers[plan.task])
        wanted = [step for step in steps if step % plan.every == 0]
        assert all(other == first for other in others)
        if plan.drop or plan.latest:
            assert first == sorted(set(first) & set(wanted)) and first[-1] == wanted[-1]
        else:
            assert first == wanted
        run.end(plan.task)
    until_stats(run.outsider(), resident_bytes=0, replica_bytes=0, spilled_bytes=0)
