"""Tests that need PyTorch. `test_torch.py` runs them."""

import inspect
import itertools
import json
import os
import signal
from collections import Counter

import numpy as np
import pytest
import torch
from manual import page
from torch.utils.data import DataLoader
from workflow.conftest import project  # noqa: F401

import hetstage as hs
from hetstage.arrays.dtypes import SMALL_FLOATS
from hetstage.torch import StepDataset, to_tensors
from hetstage.torch._dispatch import Consumer
from hetstage.torch._reservoir import Reservoir

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
NAMES = (f"v{index}_" for index in itertools.count())


@pytest.fixture(scope="module")
def service():
    with hs.serve(memory="256MiB") as started:
        yield started


def assert_same(a, b):
    assert (a.dtype, a.shape) == (b.dtype, b.shape)
    bits = (t.detach().contiguous().reshape(-1).view(torch.uint8) for t in (a, b))
    assert torch.equal(*bits)


# Tensors


@pytest.mark.parametrize("name", ["bool", "int16", "float16", "complex64", *sorted(SMALL_FLOATS)])
def test_a_tensor_comes_back_with_its_dtype_and_bits(stage, name):
    whole = (torch.arange(120.0).reshape(4, 5, 6) / 8).to(getattr(torch, name))
    for step, tensor in enumerate([whole, whole.permute(2, 0, 1)[::2], whole[1, 2, 3], whole[:0]]):
        stage.put("t", tensor, step)
        assert stage.info("t", step).dtype.name == name
        assert_same(to_tensors(stage.get("t", step, layout="F")), tensor)
        assert_same(to_tensors(stage.view("t", step)), tensor)
    out = torch.zeros(6, 5, 4).to(whole.dtype).permute(2, 1, 0)
    assert stage.get("t", out=out) is out
    assert_same(out, whole)
    out = torch.zeros(5, 6).to(whole.dtype)
    assert stage.get_async("t", box=2, out=out).result() is out
    assert_same(out, whole[2])
    assert hs.reorganize(whole[1], "C", out=out) is out
    assert_same(out, whole[1])


def test_a_put_takes_the_values_of_a_lazy_tensor_and_of_a_parameter(stage):
    z = torch.tensor([1 + 2j, 3 - 4j])
    stage.put("t", {"conj": z.conj(), "neg": z.conj().imag, "p": torch.nn.Parameter(z.real)})
    assert stage.get("t").tolist() == [(1 - 2j, -2, 1), (3 + 4j, 4, 3)]


def network(seed):
    torch.manual_seed(seed)
    layers = torch.nn.Conv2d(3, 4, 2), torch.nn.BatchNorm2d(4), torch.nn.Linear(300, 500).bfloat16()
    model = torch.nn.Sequential(*layers).to(memory_format=torch.channels_last)
    model.register_buffer("nothing", torch.empty(0, 3))
    model[:2](torch.rand(2, 3, 5, 5))
    return model


@pytest.mark.parametrize("make", [network, lambda _: torch.nn.Linear(3, 4)], ids=["mixed", "rows"])
def test_a_state_dict_is_one_step(stage, make):
    state, filled, loaded = make(0).state_dict(), make(1), make(2)
    stage.put("weights", state, 7)
    stage.get("weights", 7, out=filled.state_dict())
    loaded.load_state_dict(to_tensors(stage.get("weights", 7, layout="soa")))
    for copy in filled.state_dict(), loaded.state_dict(), to_tensors(stage.get("weights", 7)):
        assert list(copy) == list(state)
        for name, tensor in state.items():
            assert_same(copy[name], tensor)


@pytest.mark.parametrize(
    ("out", "error", "complaint"),
    [
        (torch.zeros(3, requires_grad=True), TypeError, "requires grad"),
        (torch.zeros(1).expand(3), ValueError, "expanded"),
        (torch.zeros(3, dtype=torch.bfloat16), TypeError, "bfloat16, and nothing is cast"),
        (torch.zeros(4), ValueError, "shape"),
        (torch.zeros(3, dtype=torch.complex64).conj().imag, TypeError, "no plain, dense"),
        (torch.zeros(3, device="meta"), TypeError, "no plain, dense"),
    ],
)
def test_a_bad_out_is_refused(stage, out, error, complaint):
    stage.put("t", torch.ones(3))
    with pytest.raises(error, match=complaint):
        stage.get("t", out=out)


def test_what_has_no_dense_numbers_is_refused(stage):
    with pytest.raises(TypeError, match=r"data\['s'\] is no plain, dense tensor.*to_dense"):
        stage.put("t", {"s": torch.eye(2).to_sparse()})
    with pytest.raises(TypeError, match="PyTorch has no dtype"):
        to_tensors(np.array(["text"]))


def test_to_tensors_shares_memory_only_where_that_is_safe():
    array = np.arange(6.0).reshape(2, 3)
    assert to_tensors(array.T).data_ptr() == array.ctypes.data
    for other in array[::-1], array.astype(">f8"), np.broadcast_to(array, (2, 3)), array[:1][::-1]:
        assert to_tensors(other).tolist() == other.tolist()


# The reservoir


def drawn(arrivals, capacity, min_fill):
    """The draws, and how many samples had come by each. None is a moment without a new one."""
    stream, taken = iter(arrivals), []

    def take(wait):
        for sample in stream:
            if sample is not None:
                taken.append(sample)
            if sample is not None or not wait:
                return sample
        raise EOFError

    draws = Reservoir(capacity, min_fill, np.random.default_rng(0)).draws(take)
    return [(sample, len(taken)) for sample in draws]


@pytest.mark.parametrize("idle", [0, 0.5, 0.9])
def test_a_reservoir_is_bounded_and_evicts_nothing_unseen(idle):
    random = np.random.default_rng(1)
    arrivals = [x for k in range(300) for x in [None] * (random.geometric(1 - idle) - 1) + [k]]
    draws = drawn(arrivals, 10, 4)
    assert {sample for sample, _ in draws} == set(range(300))
    assert draws[0][1] >= 4
    for position, (_, taken) in enumerate(draws):
        assert len({sample for sample, _ in draws[position:] if sample < taken}) <= 10


def test_a_reservoir_draws_uniformly_while_it_waits():
    counts = Counter(sample for sample, _ in drawn([*range(5), *[None] * 5000], 8, 5))
    assert all(900 < count < 1100 for count in counts.values()) and len(counts) == 5


def test_a_stream_that_ends_below_min_fill_is_yielded_once():
    assert sorted(drawn([0, None, 1, 2], 10, 5)) == [(0, 3), (1, 3), (2, 3)]


# The dataset


def simulate(stage, members, steps):
    """Returns the patterns of the x and y of an ensemble that has ended."""
    prefix = next(NAMES)
    for member in range(members):
        for step in steps:
            stage.put(f"{prefix}x{member}", np.array([member, step], "f4"), step)
            stage.put(f"{prefix}y{member}", {"id": [step], "v": np.ones((1, 3))}, step)
        stage.finish(f"{prefix}x{member}")
        stage.finish(f"{prefix}y{member}")
    return [f"{prefix}x*", f"{prefix}y*"]


def keys(samples):
    found = []
    for member, step, (x, y) in samples:
        assert x.tolist() == [int(member), step] and y["id"].tolist() == [step]
        assert y["v"].shape == (1, 3)
        x.zero_()  # A reservoir's own must stay.
        found.append((int(member), step))
    return found


@pytest.mark.parametrize(
    ("workers", "context", "reservoir"),
    [
        (0, None, None),
        (0, None, 5),
        (3, "fork", None),
        (3, "fork", 5),
        pytest.param(1, "spawn", 5, marks=pytest.mark.full),
    ],
)
def test_each_step_goes_to_one_worker_of_one_rank(stage, workers, context, reservoir):
    names, steps, parts = simulate(stage, 3, range(10)), range(10), []
    for rank in range(2):
        options = {"reservoir": reservoir, "shard": (rank, 2), "address": stage.address}
        dataset = StepDataset(names, with_step=True, **options)
        loader = DataLoader(dataset, None, num_workers=workers, multiprocessing_context=context)
        found = keys(loader)
        parts.append(set(found) if reservoir else found)
    assert len(parts[0]) == len(parts[1])
    assert sorted([*parts[0], *parts[1]]) == list(itertools.product(range(3), steps))


def test_steps_with_a_stride_spread_over_the_ranks(stage):
    names = simulate(stage, 1, range(0, 400, 4))
    shards = [StepDataset(names, shard=(rank, 2), address=stage.address) for rank in range(2)]
    counts = [len(list(shard)) for shard in shards]
    assert sum(counts) == 100 and min(counts) > 35


@pytest.mark.parametrize("reservoir", [None, 4])
def test_a_later_loop_goes_on_and_loses_nothing(stage, reservoir):
    names = simulate(stage, 1, range(9))
    dataset = StepDataset(names, with_step=True, reservoir=reservoir, address=stage.address)
    found = keys(itertools.islice(dataset, 2)) + keys(dataset)
    assert (sorted(set(found)) if reservoir else found) == [(0, step) for step in range(9)]


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_a_second_epoch_is_an_error_and_not_empty(stage, options):
    dataset = StepDataset(simulate(stage, 1, range(3)), with_step=True, address=stage.address)
    loader = DataLoader(dataset, None, **options)
    assert len(keys(loader)) == 3
    with pytest.raises(hs.WorkflowError, match="has no second epoch"):
        list(loader)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_loop_does_not_go_on_without_what_workers_had_read_ahead(stage, persistent):
    dataset = StepDataset(simulate(stage, 1, range(30)), address=stage.address)
    loader = DataLoader(dataset, num_workers=1, persistent_workers=persistent)
    next(iter(loader))
    for later in loader, dataset:
        with pytest.raises(hs.WorkflowError, match="had read ahead are lost"):
            next(iter(later))


def test_a_slow_member_holds_up_no_other_and_a_failure_is_raised(stage):
    prefix = next(NAMES)
    with pytest.raises(KeyError), hs.connect(stage.address) as writer:
        writer.put(f"{prefix}a", 0)
        writer.put(f"{prefix}b", 10)
        samples = iter(DataLoader(StepDataset(f"{prefix}*", address=stage.address), None))
        assert {int(next(samples)), int(next(samples))} == {0, 10}
        for step in 1, 2:
            writer.put(f"{prefix}b", 10 + step, step)
            assert next(samples) == 10 + step
        raise KeyError
    with pytest.raises(hs.PeerFailed):
        next(samples)


def test_a_reservoir_repeats_its_samples_while_the_writer_is_busy(stage):
    stage.put(name := next(NAMES), 5.0)
    dataset = StepDataset(name, reservoir=3, address=stage.address)
    assert [float(x.add_(1)) for x in itertools.islice(dataset, 4)] == [6] * 4
    dataset.close()
    with pytest.raises(hs.ServiceUnavailable, match="has been closed"):
        next(iter(dataset))


def test_the_step_of_a_worker_that_dies_goes_to_another(stage):
    dataset = StepDataset(simulate(stage, 1, range(3)), with_step=True, address=stage.address)
    if not (pid := os.fork()):
        try:
            Consumer(dataset._dispatcher_address).take(lambda *_: signal.raise_signal(9), True)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL
    assert keys(dataset) == [(0, 0), (0, 1), (0, 2)]


@pytest.mark.parametrize(
    ("names", "options", "error", "complaint"),
    [
        ([], {}, ValueError, "at least one name"),
        (["x*", "y"], {}, ValueError, r"one `\*` in each"),
        (
            "z*",
            {},
            hs.MissingData,
            "match none of the variables that are declared or have been put",
        ),
        (["x*", "y*"], {}, hs.MissingData, "have 'x1', but not 'y1'"),
        ("x0", {"reservoir": 0}, ValueError, "reservoir is 0"),
        ("x0", {"min_fill": 1}, ValueError, "Give `reservoir` too"),
        ("x0", {"reservoir": 2, "min_fill": 3}, ValueError, "never holds"),
        ("x0", {"shard": (2, 2)}, ValueError, "index from 0"),
    ],
)
def test_bad_arguments_are_refused(stage, names, options, error, complaint):
    for name in "x0", "x1", "y0":
        stage.put(name, 0)
    with pytest.raises(error, match=complaint):
        StepDataset(names, address=stage.address, **options)


def test_the_manual_has_the_signature():
    parameters = inspect.signature(StepDataset).parameters.values()
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    assert f"`StepDataset{plain}`" in page("torch")


@pytest.mark.full
@pytest.mark.parametrize("staging", ["{}", "{service: service}"], ids=["own", "persistent"])
def test_ranks_in_lock_step_share_an_ensemble_with_short_queues(project, staging):  # noqa: F811
    """Each rank also gives up one dataset for another, at another step than the other ranks."""
    project.programs(
        sim="""
            for step in range(12):
                stage.put(f"x{copy}", np.full(5000, 100 * copy + step), step)
            """,
        train="""
            import itertools, json, torch
            from mpi4py import MPI
            from hetstage.torch import StepDataset

            first = StepDataset("x*")
            found = [int(x[-1]) for x in itertools.islice(first, 2)]
            first.close()
            for x in torch.utils.data.DataLoader(StepDataset("x*"), num_workers=2):
                found.append(int(x[0, -1]))
                MPI.COMM_WORLD.allreduce(1)
            mark(f"found{rank}", json.dumps(found))
            """,
    )
    project.is_distributed = True  # A persistent service outlasts the run.
    try:
        project.run(f"""
            staging: {staging}
            tasks:
              sim: {{command: python sim.py, copies: 2, writes: [x$copy]}}
              train: {{command: python train.py, ranks: 3, reads: [x$copy]}}
            data:
              x$copy: {{queue: 1}}
            """)
    finally:
        project.hetstage("stop", "service", "--discard")
    found = [json.loads((project.path / f"found{rank}").read_text()) for rank in range(3)]
    assert sorted(itertools.chain(*found)) == [*range(12), *range(100, 112)]


@pytest.mark.full
def test_ranks_that_stop_early_in_each_turn_and_a_rank_that_only_helps(project):  # noqa: F811
    """Each job's ranks begin at different steps, and the shards are of the ranks that read."""
    project.programs(
        sim="""
            for step in range(15):
                stage.put(f"x{copy}", 100 * copy + step, step)
            """,
        train="""
            import itertools, json
            from hetstage.torch import StepDataset

            samples = StepDataset("x*") if rank else []
            found = [int(x) for x in itertools.islice(samples, 3 * rank if iteration < 1 else None)]
            mark(f"found{rank}-{iteration}", json.dumps(found))
            """,
    )
    project.run("""
        tasks:
          sim: {command: python sim.py, copies: 2, writes: [x$copy]}
          train: {command: python train.py, ranks: 3, after: sim, reads: {x$copy: {ranks: [1, 2]}}}
        loops:
          epochs: {tasks: [train], count: 2}
        """)
    found = [json.loads(file.read_text()) for file in project.path.glob("found*")]
    assert sorted(itertools.chain(*found)) == [*range(15), *range(100, 115)]


@pytest.mark.full
@pytest.mark.parametrize("readers", [2, 1])
def test_no_share_of_the_samples_goes_unread(project, readers):  # noqa: F811
    """They are local blocks, of members of which one fails."""
    project.programs(
        sim="""
            for number in range(20):
                with stage.step(number) as step:
                    step.put_block(f"x{copy}", [100 * copy + number])
                    step.put_block(f"x{copy}", [7])
                if (copy, number) == (1, 9):
                    os._exit(1)
            """,
        train=f"""
            if rank < {readers}:
                import json, torch
                from hetstage.torch import StepDataset, _shards

                _shards._JOINING_SECONDS *= {readers - 1}
                samples = StepDataset("x*", reservoir=8)
                batches = torch.utils.data.DataLoader(samples, 3, num_workers={2 * readers - 2})
                found = set(torch.cat(list(batches))[:, 0].tolist())
                mark(f"found{{rank}}", json.dumps(list(found)))
            """,
    )
    workflow = """
        tasks:
          sim: {command: python sim.py, copies: 3, at_once: 2, max_failures: 1, writes: x$copy}
          train: {command: python train.py, ranks: 2, reads: x$copy}
        """
    run = project.run(workflow, status=2 - readers)
    if readers == 1:
        assert "not every rank that reads has made one" in run.log("train")
    else:
        found = [json.loads(file.read_text()) for file in project.path.glob("found*")]
        assert sorted(itertools.chain(*found)) == [*range(20), *range(100, 110), *range(200, 220)]
