"""Blocks that stay on the GPU, and `reserve` and `view` there."""

import gc
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from gpu import driver
from gpu.driver import address_of
from gpu.test_transfers import MIB, got, noise
from numpy.testing import assert_array_equal
from stage.harness import until, until_stats

import hetstage as hs

#: 1 MiB.
FIELD = noise((32, 64, 64))
PRELUDE = """\
import os, sys, numpy as np, hetstage as hs
from gpu.driver import Gpu
gpu, stage = Gpu(), hs.connect(sys.argv[1])
field = np.random.default_rng(0).random((32, 64, 64))
"""


@pytest.fixture
def serve(gpu_for_children, cleanup):
    """Returns the stage of a new service."""

    def serve(gpu_memory="2MiB", **settings):
        service = cleanup.enter_context(hs.serve(gpu_memory=gpu_memory, **settings))
        return cleanup.enter_context(hs.connect(service.address))

    return serve


def run_program(stage, source, status=0):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source), stage.address]
    assert subprocess.run(command).returncode == status


def use_of(stage):
    """MiB on the GPU, and on the host."""
    stats = stage.stats()
    return stats["gpu_bytes"] / MIB, stats["resident_bytes"] / MIB


def test_a_block_reaches_the_host_only_for_a_reader_there(gpu, serve):
    stage = serve()
    stage.put("u", gpu.array(FIELD))
    assert_array_equal(got(gpu, stage, "u", FIELD), FIELD)
    assert_array_equal(got(gpu, stage, "u", FIELD[3, 4], box=(3, 4)), FIELD[3, 4])
    assert use_of(stage) == (1, 0)
    assert_array_equal(stage.view("u", layout="F"), FIELD)
    assert_array_equal(stage.get("u", box=(3, 4)), FIELD[3, 4])
    assert use_of(stage) == (1, 1)
    stage.delete("u")
    until_stats(stage, gpu_bytes=0, resident_bytes=0)


def test_past_the_budget_blocks_go_to_the_host_and_spill(gpu, serve):
    stage = serve(memory="1MiB")
    whole = noise((5, *FIELD.shape))
    for index, part in enumerate(whole):
        stage.put("u", gpu.array(part), box=index, shape=whole.shape)
    assert use_of(stage) == (2, 1)
    assert_array_equal(got(gpu, stage, "u", whole), whole)
    assert stage.stats()["spilled_bytes"] == 2 * MIB
    assert_array_equal(stage.get("u"), whole)
    assert stage.stats()["peak_resident_bytes"] == MIB
    stage.delete("u")
    until_stats(stage, gpu_bytes=0, resident_bytes=0, spilled_bytes=0)
    stage.put("u", gpu.array(FIELD))
    assert use_of(stage) == (1, 0)


def test_a_budget_that_the_gpu_lacks_is_logged(gpu, serve, tmp_path):
    stage = serve("1024GiB", log=tmp_path / "log")
    stage.put("u", gpu.array(FIELD))
    assert use_of(stage) == (0, 1)
    assert_array_equal(got(gpu, stage, "u", FIELD), FIELD)
    assert "cannot have its gpu_memory of 1" in (tmp_path / "log").read_text()


def test_other_servers_get_such_blocks(gpu, serve, cleanup):
    first = serve("8MiB", servers=2)
    stages = [cleanup.enter_context(hs.connect(first.address)) for _ in range(8)]
    first.put("u", gpu.array(FIELD))
    assert use_of(first) == (1, 0)
    for stage in stages:
        assert_array_equal(got(gpu, stage, "u", FIELD), FIELD)
    assert len({stage._client.server() for stage in (first, *stages)}) == 2
    assert first.stats()["network_bytes"] >= MIB
    remote = next(stage for stage in stages if stage._client.server() != first._client.server())
    for step in range(1, 7):  # Its server comes to prefetch them, and the last find no room.
        first.put("u", gpu.array(FIELD + step), step)
        assert_array_equal(remote.get("u", step, layout="F"), FIELD + step)


def test_a_killed_writer_leaves_whole_blocks_and_no_others(gpu, serve):
    stage = serve()
    source = """
        stage.put("u", gpu.array(field))
        with stage.reserve("u", 1, dtype="f8", shape=field.shape, device=0):
            os.kill(os.getpid(), 9)
        """
    run_program(stage, source, status=-9)
    assert_array_equal(got(gpu, stage, "u", FIELD), FIELD)
    assert stage.variable("u").steps == [0]
    stage.put("v", gpu.array(FIELD))  # Into the place of the reservation.
    assert use_of(stage) == (2, 0)
    assert_array_equal(stage.get("u"), FIELD)


def test_a_place_is_not_reused_while_its_cut_off_writer_lives(gpu, serve):
    stage = serve()
    source = """
        with stage.reserve("u", dtype="f8", shape=(2, *field.shape), device=0):
            os.execvp("cat", ["cat"])
        """
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source), stage.address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
        writer.stdout.readline()
        stage.stats()
        stage.put("v", gpu.array(FIELD))
        assert use_of(stage) == (2, 1)
    stage.put("w", gpu.array(FIELD))
    assert use_of(stage) == (1, 1)


def test_clients_that_come_and_go_leave_nothing_behind(gpu, serve):
    stage = serve()
    with hs.connect(stage.address) as writer:
        writer.put("u", gpu.array(FIELD))
    with hs.connect(stage.address) as reader:
        assert_array_equal(got(gpu, reader, "u", FIELD), FIELD)
    with hs.connect(stage.address) as reader:
        view = reader.view("u", device=0)
    stage.delete("u")
    for step in range(2):
        stage.put("v", gpu.array(-FIELD), step)
    assert_array_equal(gpu.fetch(view), FIELD)
    del view, reader
    stage.delete("v")
    until_stats(stage, gpu_bytes=0, resident_bytes=0)


def test_nothing_stays_allocated(gpu_for_children):
    gpu = gpu_for_children

    def held():
        gc.collect()
        if driver.has_gpu():
            gpu.call(
                "cuMemGetInfo_v2", (sizes := np.zeros(2, "i8")).ctypes.data, sizes[1:].ctypes.data
            )
            return (sizes[1] - sizes[0]) >> 30
        links = []
        for link in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                links.append(str(link.readlink()))
        listed = Path("/proc/self/maps").read_text() + "".join(links)
        return listed.count("simulated-gpu") + gpu.variable("allocations").value

    hs.reorganize(gpu.array(FIELD), "F", gpu.array(FIELD.copy("F")))
    before = held()
    with hs.serve(gpu_memory="4GiB") as service, hs.connect(service.address) as stage:
        stage.put("u", gpu.array(FIELD))
        views = [stage.view("u", layout=layout, device=0) for layout in "CF"]
    assert held() > before
    assert all((gpu.fetch(view) == FIELD).all() for view in views)
    del views, stage
    until(lambda: held() <= before)


@pytest.mark.parametrize("layout", ["C", "F", (1, 2, 0)])
def test_reserve_and_view(gpu, stage, gpu_memory, layout):
    source = gpu.array(hs.reorganize(FIELD, layout))
    with stage.reserve("u", dtype="f8", shape=FIELD.shape, layout=layout, device=0) as block:
        gpu.queue_copy(block, source, FIELD.nbytes, gpu.stream())
    assert_array_equal(gpu.fetch(block), FIELD)
    view = stage.view("u", layout=layout, device=0)
    assert (address_of(view) == address_of(block)) == bool(gpu_memory)
    assert_array_equal(gpu.fetch(view), FIELD)
    for box in (np.s_[3:9, 5, ::2], np.s_[::-1], np.s_[:0], (1, 2, 3)):
        assert_array_equal(gpu.fetch(stage.view("u", box=box, device=0)), FIELD[box])
    assert min(stage.view("u", box=np.s_[::-1], device=0).strides) > 0
    assert stage.view("u", layout="F", device=0).strides == FIELD.copy("F").strides
    wrapped = stage.view("u", box=np.s_[:2], halo=(1, 0, 0), periodic=True, device=0)
    assert_array_equal(gpu.fetch(wrapped), FIELD[[-1, 0, 1, 2]])
    assert_array_equal(stage.get("u"), FIELD)


def test_views_of_records_and_plugins(gpu, stage):
    records = np.zeros(4000, np.dtype([("id", "u1"), ("x", "f4", 3), ("t", "f8")], align=True))
    records["id"], records["x"], records["t"] = 7, noise((4000, 3)), noise(4000)
    stage.put("p", gpu.array(records))
    assert_array_equal(gpu.fetch(stage.view("p", device=0)), records)
    assert_array_equal(gpu.fetch(stage.view("p", field="x", device=0)), records["x"])
    for name, field in stage.view("p", layout="soa", device=0).items():
        assert_array_equal(gpu.fetch(field), records[name])

    @hs.reorg("times_on_the_gpu")
    def times(block):
        return block["t"][::2]

    assert_array_equal(
        gpu.fetch(stage.view("p", layout="times_on_the_gpu", device=0)), times(records)
    )


@pytest.mark.parametrize("dtype", ["f4", "c16", "?", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_a_view_goes_through_dlpack(gpu, stage, dtype):
    class Exporter:
        def __init__(self, view):
            self.__dlpack__, self.__dlpack_device__ = view.__dlpack__, view.__dlpack_device__

    array = (FIELD > 0.5).astype(dtype)
    stage.put("u", array)
    stage.put("v", Exporter(stage.view("u", box=np.s_[1:, ::2], layout="F", device=0)))
    assert stage.get("v").dtype == array.dtype
    assert_array_equal(stage.get("v"), array[1:, ::2])


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_a_dtype_that_the_cuda_interface_cannot_name_is_kept(gpu, stage, dtype):
    host = FIELD.astype(dtype)
    array = gpu.array(host)
    array.dtype = host.dtype
    stage.put("u", array)
    assert stage.info("u").dtype == host.dtype
    assert_array_equal(stage.get("u"), host)


def test_an_out_whose_elements_share_memory_is_refused(gpu, stage):
    plane = np.zeros(FIELD.shape[1:])
    array = gpu.array(np.broadcast_to(plane, FIELD.shape), plane)
    # The fast path takes those whose class has the interface.
    out = type("Expanded", (), {"__cuda_array_interface__": array.__cuda_array_interface__})()
    stage.put("u", source := gpu.array(FIELD))
    with pytest.raises(ValueError, match="expanded"):
        stage.get("u", out=out)
    with pytest.raises(ValueError, match="expanded"):
        hs.reorganize(source, (1, 2, 0), out=out)
    assert not array.fetch().any()


def test_a_dropped_view_stays_until_its_kernels_have_run(gpu, serve):
    stage, result = serve(), gpu.array(np.zeros_like(FIELD))
    stage.put("u", gpu.array(FIELD))
    successor = gpu.array(-FIELD, stream=gpu.stream())
    # The simulated driver runs this only when something waits for it.
    gpu.queue_copy(result, stage.view("u", device=0), FIELD.nbytes, gpu.stream())
    stage.delete("u")
    stage.put("u", successor)
    gpu.call("cuCtxSynchronize")
    assert_array_equal(result.fetch(), FIELD)


def test_a_reservation_that_is_taken_back_outlasts_its_kernels(gpu, serve):
    stage, stale = serve(), gpu.array(-FIELD)
    fresh = gpu.array(FIELD, stream=gpu.stream())
    with suppress(KeyError), stage.reserve("u", dtype="f8", shape=FIELD.shape, device=0) as block:
        gpu.queue_copy(block, stale, FIELD.nbytes, gpu.stream())
        raise KeyError
    del block
    gc.collect()
    until_stats(stage, gpu_bytes=0)
    stage.put("u", fresh)
    gpu.call("cuCtxSynchronize")
    assert_array_equal(stage.get("u"), FIELD)


@pytest.mark.parametrize("rows", [1, 2], ids=["with room for a copy", "with none"])
def test_a_solver_goes_on_in_its_reserved_array(gpu, serve, rows):
    stage, shape = serve(memory="1MiB", spill=False), (rows, *FIELD.shape)
    first, second = noise(shape), gpu.array(noise(shape, 1))
    with stage.reserve("u", dtype="f8", shape=shape, device=0) as block:
        state = block.__dlpack__()  # As a tensor would hold it.
        gpu.queue_copy(block, source := gpu.array(first), first.nbytes, 0)
    gpu.queue_copy(block, second, first.nbytes, 0)
    assert_array_equal(gpu.fetch(block), noise(shape, 1))
    assert_array_equal(got(gpu, stage, "u", first), first)
    del state, block, source
    until_stats(stage, gpu_bytes=MIB if rows == 1 else 0)


def test_views_and_committed_blocks_are_read_only(gpu, stage, gpu_memory):
    with stage.reserve("u", dtype="f8", shape=FIELD.shape, device=0) as block:
        hs.reorganize(gpu.array(FIELD), "C", out=block)
    for array in (block, stage.view("u", device=0)):
        with pytest.raises(ValueError, match="read-only"):
            stage.get("u", out=array)
        if gpu_memory and not driver.has_gpu():  # It would end a real device's context.
            with pytest.raises(AssertionError, match="cuMemcpyAsync"):
                gpu.queue_copy(array, gpu.array(-FIELD), FIELD.nbytes, 0)
    assert_array_equal(stage.get("u"), FIELD)


def test_steps_and_overwrites(gpu, stage):
    with suppress(KeyError), stage.step(0) as step:
        step.put("u", gpu.array(-FIELD))
        raise KeyError
    with stage.step(0) as step, step.reserve("u", dtype="f8", shape=FIELD.shape, device=0) as block:
        kept = [block]
        hs.reorganize(gpu.array(FIELD), "C", out=kept[0])
        step.put("u", gpu.array(-FIELD[4:8]), box=np.s_[4:8], shape=FIELD.shape)
    expected = np.concatenate([FIELD[:4], -FIELD[4:8], FIELD[8:]])
    assert_array_equal(gpu.fetch(stage.view("u", device=0)), expected)
    assert_array_equal(stage.get("u"), expected)


def test_local_blocks(gpu, stage, gpu_memory):
    parts = FIELD, FIELD[:1, :9], FIELD[:1, 9:12], -FIELD[:8]
    with stage.step(0) as step:
        for part in parts:
            step.put_block("mesh", gpu.array(part))
    assert use_of(stage)[0] == (1.25 if gpu_memory else 0)
    for position, part in enumerate(parts):
        assert_array_equal(gpu.fetch(stage.view("mesh", block=position, device=0)), part)
        assert_array_equal(got(gpu, stage, "mesh", part, block=position), part)
        assert_array_equal(stage.get("mesh", block=position), part)


def test_over_tcp(gpu, service, stage):
    with hs.connect(service.address, tcp=True) as remote:
        with remote.reserve("u", dtype="f8", shape=FIELD.shape, device=0) as block:
            hs.reorganize(gpu.array(FIELD), "C", out=block)
        stage.put("v", remote.view("u", device=0))
        assert_array_equal(gpu.fetch(remote.view("v", device=0)), FIELD)


@pytest.mark.parametrize(
    ("device", "error", "match"),
    [(-1, ValueError, "from 0"), (99, ValueError, "no device 99"), ("cuda", TypeError, "number")],
)
def test_bad_devices(gpu, stage, device, error, match):
    with pytest.raises(error, match=match):
        stage.view("u", device=device)
    with pytest.raises(error, match=match), stage.reserve("u", dtype="f8", shape=9, device=device):
        pass
    assert stage.variables() == []


@pytest.mark.parametrize("has_peers", [True, False])
def test_a_reader_on_another_gpu(gpu, serve, monkeypatch, has_peers):
    if driver.has_gpu():
        pytest.skip("it needs the simulated driver's two devices")
    if not has_peers:
        monkeypatch.setenv("SIMULATED_NO_PEERS", "1")
    stage = serve()
    for step in range(2):
        stage.put("u", gpu.array(FIELD + step), step)
    for step in range(2):
        assert_array_equal(gpu.fetch(view := stage.view("u", step, device=1)), FIELD + step)
    assert use_of(stage) == (2, 1 if has_peers else 2)
    stage.put("v", view)  # Each GPU has a budget of its own.
    assert use_of(stage)[0] == 3
