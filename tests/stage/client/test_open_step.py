"""`stage.step` as the client sees it: which puts belong to it, and how it ends."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from stage.arrays import assert_same, fresh_name, ramp
from stage.harness import until
from stage.plans import put_steps, stream, value

import hetstage as hs


@pytest.mark.parametrize("commits", [True, False])
def test_every_kind_of_put_belongs_to_the_block(shared, commits):
    names, field = [fresh_name() for _ in range(7)], ramp(100, 100)

    def write():
        with shared.step(3, names) as step, ThreadPoolExecutor() as pool:
            step.put(names[0], field)
            step.put_async(names[1], field)
            step.put_rows(names[2], field)
            with step.reserve(names[3], dtype="f8", shape=field.shape) as block:
                block[...] = field
            assert step.put(names[4], field, borrow=True).returned
            shared.put(names[5], field, step.number)
            pool.submit(shared.put, names[6], field, 3).result()
            assert [shared.latest(name) for name in names] == [None] * 7
            if not commits:
                raise KeyError

    if commits:
        write()
        for name in names:
            assert_same(shared.get(name, 3, timeout=0), field)
    else:
        with pytest.raises(KeyError):
            write()
        assert not set(names) & set(shared.variables())
    assert shared.latest(names) == (3 if commits else None)


def test_other_steps_and_names_do_not_belong_to_it(shared):
    inside, outside = fresh_name(), fresh_name()
    with pytest.raises(KeyError), shared.step(1, inside):
        shared.put(inside, 0, 0)
        shared.put(inside, 1, 1)
        shared.put(outside, 1, 1)
        raise KeyError
    assert (shared.latest(inside), shared.latest(outside)) == (0, 1)
    assert shared.latest([inside, outside]) is None


def test_misuse_is_refused_and_leaves_the_open_step_as_it_is(shared):
    name = fresh_name()
    with shared.step(0, [name]) as step:
        step.put(name, 1)
        with pytest.raises(ValueError, match="step 0 is still open"), shared.step(1):
            pass
        with pytest.raises(ValueError, match="Add 'other' to its names"):
            step.put("other", 1)
    with pytest.raises(ValueError, match="step 0 has ended"):
        step.put(name, 2)
    with pytest.raises(ValueError, match="at least one name"), shared.step(1, []):
        pass
    assert shared.get(name, timeout=0) == 1


@pytest.mark.parametrize("is_seen", [False, True])
def test_an_asynchronous_put_that_fails_unseen_takes_the_step_back(shared, is_seen):
    name = fresh_name()

    def write():
        with shared.step(0, name) as step:
            step.put(name, ramp(4))
            future = step.put_async(name, np.arange(4))
            assert not is_seen or future.exception()

    if is_seen:
        write()
    else:
        with pytest.raises(ValueError, match=r"end of step 0: .*nobody has looked"):
            write()
    assert shared.latest(name) == (0 if is_seen else None)
    shared.finish(name)  # The failure is not raised twice.


def test_an_exception_does_not_wait_for_a_put_that_is_held_back(workflow):
    run = workflow(["sim", "ana"], stream(queue=1))
    sim, _ = run.start("sim"), run.start("ana")
    put_steps(sim, [0])
    with pytest.raises(KeyError), sim.step(1) as step:
        held = step.put_async("u", value(1))
        raise KeyError
    until(held.cancelled)
    assert run.status()["waits"] == []
    sim.close()


def test_closing_a_stage_takes_its_open_step_back(service, stage, connect):
    writer = connect(service)
    put_steps(writer, [0])
    with pytest.raises(hs.ServiceUnavailable, match="closed"), writer.step(1) as step:
        step.put("u", value(1))
        with pytest.raises(ValueError, match="step 1 was still open"):
            writer.close()
    with pytest.raises(hs.PeerFailed, match="left step 1 open"):
        stage.get("u", 1)
