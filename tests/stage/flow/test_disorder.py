"""Ranks that make any call at any time. Each may be refused, but none gets wrong data, none waits
past the end of the workflow, and all memory comes back."""

import gc
from concurrent.futures import wait
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from stage.arrays import assert_same, pick, ramp
from stage.harness import PATIENCE, POLICIES, abort, until_stats

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

SHAPE = (4, 1500)
NAMES = ["u", "v", "undeclared"]
SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(6, 60))]
REFUSALS = hs.HetstageError, ValueError


def field(name, step):
    return ramp(*SHAPE, start=10 * step + NAMES.index(name))


class Rank:
    def __init__(self, rng, run, task=None, rank=0):
        self.rng, self.run, self.task, self.rank = rng, run, task, rank
        self.stage = self.join()
        self.step, self.iterator = 0, iter(())
        self.puts, self.gets, self.views = [], [], []
        self.reservations = ExitStack()

    def join(self):
        return self.run.join(self.task, self.rank) if self.task else self.run.outsider()

    def write(self, name):
        rng, stage = self.rng, self.stage
        self.step += pick(rng, [0, 0, 0, 0, 1, 1, 2])
        rows = pick(rng, [slice(0, 4), slice(0, 4), slice(0, 1), slice(1, 4), slice(2, 2)])
        block = field(name, self.step)[rows]
        where = {"box": (rows, slice(0, SHAPE[1])), "shape": None if name == "v" else SHAPE}
        match pick(rng, ["put"] * 4 + ["async", "reserve", "commit", "abandon"]):
            case "put":
                stage.put(name, block, self.step, timeout=0, **where)
            case "async":
                self.puts.append(stage.put_async(name, block, self.step, **where))
            case "reserve":
                place = stage.reserve(name, self.step, dtype="f8", timeout=0, **where)
                self.reservations.enter_context(place)[...] = block
            case "commit":
                self.reservations.close()
            case "abandon":
                with self.reservations:
                    raise ValueError

    def read(self, name):
        rng, stage = self.rng, self.stage
        step = max(self.step + int(rng.integers(-2, 3)), 0)
        box = slice(0, pick(rng, [1, 4])), slice(0, SHAPE[1])
        request = {"box": box, "layout": pick(rng, "CF")}
        match pick(rng, ["next"] * 4 + ["steps", "view", "view", "async", "release", "latest"]):
            case "next":
                self.step = next(self.iterator, self.step)
            case "steps":
                names = pick(rng, [name, name, NAMES[:2]])
                self.iterator = stage.steps(names, rng.random() < 0.1, timeout=0)
            case "view":
                seen = stage.view(name, step, timeout=0, **request)
                self.views.append((seen, field(name, step)[box]))
            case "async":
                self.gets.append((stage.get_async(name, step, **request), field(name, step)[box]))
            case "release":
                stage.release(name, step)
            case "latest":
                stage.info(name, stage.latest(name) or 0, timeout=0)
        while len(self.views) > 2:
            self.check(*self.views.pop(0))

    def upset(self, name):
        match pick(self.rng, ["delete"] * 6 + ["reconnect"] * 2 + ["finish", "fail"]):
            case "delete":
                self.stage.delete(name, pick(self.rng, [None, self.step, self.step]))
            case "reconnect":
                abort(self.stage)
                self.stage = self.join()
            case "finish" if all(put.done() for put in self.puts):  # It would wait for them.
                self.stage.finish(name)
            case "fail" if self.task:
                self.run.end(self.task, self.rank, "was killed")

    @staticmethod
    def check(got, expected):
        """A step with no shape may end before the box does."""
        assert_same(got, expected[: len(got), : got.shape[1]])

    def wind_up(self):
        with suppress(*REFUSALS):
            self.reservations.close()
        if not self.task:
            with suppress(*REFUSALS):
                self.stage.close()
        futures = [*self.puts, *(future for future, _ in self.gets)]
        assert not wait(futures, PATIENCE).not_done
        for future in futures:
            assert isinstance(future.exception(), (type(None), *REFUSALS))
        done = [(future.result(), rows) for future, rows in self.gets if not future.exception()]
        for got, expected in done + self.views:
            self.check(got, expected)
        self.views.clear()


def random_reader(rng, task):
    options = {"every": [1, 1, 2], "window": [0, 1, 3], "queue": [1, 3], "ranks": [[], [], [1]]}
    lossy = pick(rng, [{}, {}, {"drop": True}, {"latest": True}])
    return ReaderPlan(task, **{key: pick(rng, values) for key, values in options.items()}, **lossy)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_calls_in_any_order(workflow, tmp_path, seed):
    rng, tasks = np.random.default_rng(seed), ["sim", "a", "b"]
    variables = [
        VariablePlan(name, [WriterPlan("sim")], [random_reader(rng, task) for task in readers])
        for name, readers in [("u", "ab"), ("v", pick(rng, ["", "a", "ab"]))]
    ]
    run = workflow(
        [TaskPlan(task, 2) for task in tasks],
        *variables,
        policy=pick(rng, POLICIES),
        memory=pick(rng, [4, 12, 100]) * ramp(*SHAPE).nbytes,
        spill=pick(rng, [tmp_path, False]),
    )
    for task in tasks:
        run.control.task_started(task)
    ranks = [*(Rank(rng, run, task, n) for task in tasks for n in range(2)), Rank(rng, run)]
    for _ in range(1500):
        rank, chance = pick(rng, ranks), rng.random()
        writes = chance < (0.9 if rank.task == "sim" else 0.05)
        with suppress(*REFUSALS):
            (rank.upset if chance > 0.99 else rank.write if writes else rank.read)(pick(rng, NAMES))
        assert run.service.poll() is None
    assert run.status()["deadlock"] == []
    assert any(variable["bytes_put"] for variable in run.status()["variables"])
    for task in tasks:
        run.end(task)
    for rank in reversed(ranks):
        rank.wind_up()
    gc.collect()  # Tracebacks hold the arrays of refused reservations.
    stage = run.outsider()
    for name in stage.variables():
        stage.delete(name)
    until_stats(stage, resident_bytes=0, replica_bytes=0, spilled_bytes=0)
