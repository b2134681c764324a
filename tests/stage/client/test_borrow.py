"""`put(..., borrow=True)`: the block stays in the writer's buffer until somebody wants it."""

import gc
import resource
import signal
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from stage.arrays import assert_same, fresh_name, noise, ramp, random_index, random_tiling
from stage.harness import MIB, die, until, until_stats

import hetstage as hs
from hetstage.service.control import ReaderPlan, VariablePlan, WriterPlan


def test_lent_blocks_read_as_any_others(shared):
    rng = np.random.default_rng(4)
    loans = []
    for dtype in ("u1", "f8", "f4,i8"):
        name, field = fresh_name(), noise(rng, (30, 41, 52), dtype)
        for tile in random_tiling(rng, field.shape):
            loans.append(shared.put(name, field[tile], box=tile, shape=field.shape, borrow=True))
        for layout in "CFCF":
            index = random_index(rng, field.shape)
            assert_same(shared.get(name, box=index, layout=layout), np.asarray(field[index]))


def test_a_block_is_copied_only_when_it_is_read(service, connect):
    writer, reader, field = connect(service), connect(service), np.zeros((2, MIB // 8))
    loans = [writer.put("u", field[i], box=i, shape=field.shape, borrow=True) for i in (0, 1)]
    assert reader.info("u").complete
    assert reader.stats()["peak_resident_bytes"] == reader.stats()["network_bytes"] == 0
    field[0] = 7  # Only to show that no copy has been made.
    assert (reader.get("u", box=0) == 7).all()
    until(lambda: loans[0].returned)
    assert not loans[1].returned
    reader.delete("u")
    until(lambda: loans[1].returned)
    assert reader.stats()["peak_resident_bytes"] == MIB


@pytest.mark.parametrize("ending", ["reclaim", "with", "close", "exception"])
def test_the_buffer_is_the_writers_again_afterwards(service, connect, ending):
    writer, buffer = connect(service), ramp(300, 300)
    loan = writer.put("u", buffer.T, borrow=True)
    if ending == "reclaim":
        loan.reclaim()
    elif ending == "with":
        with loan:
            pass
    elif ending == "close":
        writer.close()
    else:
        with pytest.raises(KeyError), writer:
            raise KeyError
    assert loan.returned
    loan.reclaim()
    buffer[...] = 0
    assert_same(connect(service).get("u"), ramp(300, 300).T)


def test_a_loan_keeps_its_array_alive_until_it_is_over(stage):
    field = ramp(1000, 1000)
    alive = weakref.ref(field)
    loans = [stage.put("u", field, borrow=True)]
    loans.append(stage.put("p", {"x": ramp(9), "n": list(range(9))}, borrow=True))
    del field
    gc.collect()
    assert alive() is not None
    assert_same(stage.get("u"), ramp(1000, 1000))
    assert stage.get("p", field="n").tolist() == list(range(9))
    until(lambda: stage.put("v", ramp(9), borrow=True) and alive() is None)


def test_a_loan_that_is_dropped_is_reclaimed_at_once(shared):
    name, buffer = fresh_name(), np.zeros(40_000)
    for step in range(4):
        buffer[...] = step
        shared.put(name, buffer, step, borrow=True)
    buffer[...] = -1
    assert [set(shared.get(name, step)) for step in range(4)] == [{0}, {1}, {2}, {3}]


@pytest.mark.deployments("lone")
@pytest.mark.parametrize("call", ["close", "finish"])
def test_the_failure_of_a_dropped_loan_is_raised_later(service, connect, fork, call):
    def write():
        stage = connect(service)
        loan = stage.put("u", ramp(MIB), 3, borrow=True)
        assert stage.stats()["resident_bytes"] == 0
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        limit = pages * resource.getpagesize() + 16 * MIB  # Too little to map a segment.
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        del loan
        stage.finish("other")
        stage.close() if call == "close" else stage.finish("u")

    with pytest.raises(hs.StagingFull, match=r"borrowed put of 'u' step 3 failed.*ulimit -v"):
        fork(write).result()


def test_a_put_that_is_interrupted_does_not_keep_the_buffer(service, connect, fork):
    def write():
        stage, buffer, armed = connect(service), np.empty(5000), False

        def interrupt(*_):
            if armed:
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        for step, delay in enumerate(np.geomspace(1e-5, 1e-3, 200)):
            buffer[...] = step
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, delay)
                loan = stage.put("u", buffer, step, borrow=True)
                armed = False
                loan.reclaim()
            except KeyboardInterrupt:
                armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            buffer[...] = -1
            with suppress(hs.HetstageError):  # It may have been interrupted before it put anything.
                assert (stage.get("u", step, timeout=0) == step).all()

    fork(write).result()


def test_empty_and_overwritten_blocks_are_returned_uncopied(stage):
    empty = stage.put("e", np.empty((0, 3)), borrow=True)
    hidden = stage.put("u", ramp(5000), borrow=True)
    stage.put("u", np.zeros(5000))
    until(lambda: empty.returned and hidden.returned)
    assert stage.get("e").shape == (0, 3) and not stage.get("u").any()
    assert stage.stats()["peak_resident_bytes"] == 40000


def test_lent_data_dies_with_its_writer(service, connect, fork):
    def write():
        stage = connect(service)
        stage.put("u", ramp(9000), 0, borrow=True).reclaim()
        loan = stage.put("u", ramp(9000), 1, borrow=True)
        assert not loan.returned
        die()

    assert fork(write).join() == -signal.SIGKILL
    reader = connect(service)
    assert_same(reader.get("u", 0), ramp(9000))
    with pytest.raises(hs.PeerFailed, match="only lent a block"):
        reader.get("u", 1)


def test_more_can_be_lent_than_memory_holds(workflow):
    plan = VariablePlan("u", [WriterPlan("sim")], [ReaderPlan("ana", every=2, queue=99)])
    run = workflow(["sim", "ana"], plan, memory="3MiB")
    writer, reader = run.start("sim"), run.start("ana")
    fields = [ramp(MIB // 8, start=step) for step in range(12)]
    loans = [writer.put("u", field, step, borrow=True) for step, field in enumerate(fields)]
    writer.finish("u")
    for step in reader.steps("u"):
        if step % 4 == 0:
            until_stats(reader, resident_bytes=0)  # The writer lets go of its copy in its own time.
            assert_same(reader.get("u", step), fields[step])
    until(lambda: all(loan.returned for loan in loans))
    until_stats(reader, resident_bytes=0, peak_resident_bytes=MIB)


def test_a_refused_loan_changes_nothing(stage):
    stage.put("u", ramp(4))
    with pytest.raises(ValueError, match="the step has dtype"):
        stage.put("u", np.arange(4), borrow=True)
    assert_same(stage.get("u"), ramp(4))
    stage.close()


def test_reclaiming_from_a_service_that_has_gone_raises(service, connect):
    loan = connect(service).put("u", ramp(4), borrow=True)
    service.close()
    with pytest.raises(hs.ServiceUnavailable, match="reclaim 'u' step 0"):
        loan.reclaim()
    assert loan.returned


def test_a_borrowed_put_that_the_server_must_compare_is_copied_at_once(workflow):
    run = workflow(["sim", "ana"], VariablePlan("u", [WriterPlan("sim")], [ReaderPlan("ana")]))
    sim, ana = run.start("sim"), run.start("ana")
    sim.put("u", ramp(9000))
    ana.get("u")
    assert sim.put("u", ramp(9000), borrow=True).returned
    with pytest.raises(hs.WorkflowError):
        sim.put("u", ramp(9000, start=1), borrow=True)
    assert_same(ana.get("u"), ramp(9000))
