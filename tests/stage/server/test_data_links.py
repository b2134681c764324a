"""The connections on which a TCP client's large arrays travel."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from stage.arrays import assert_same, noise, put_tiled, ramp, random_index
from stage.harness import MIB, suspend, until, until_stats

import hetstage as hs

pytestmark = pytest.mark.deployments("tcp")
#: Far more than the kernel buffers.
LARGE = 128 * MIB


def descriptors(service):
    return len(list(Path(f"/proc/{service.pid}/fd").iterdir()))


@pytest.mark.parametrize("seed", range(4))
def test_arrays_of_many_runs_arrive_whole_by_every_call(stage, seed):
    rng = np.random.default_rng(seed)
    field = noise(rng, (70, 90, 110))
    put_tiled(rng, stage, "u", np.asfortranarray(field) if seed % 2 else field)
    for box in (), np.s_[::-1, 3:, ::2], np.s_[5, None], random_index(rng, field.shape):
        for layout in "C", "F":
            assert_same(stage.get("u", box=box, layout=layout), field[box])
            assert_same(stage.view("u", box=box, layout=layout), field[box])
            assert_same(stage.get_async("u", box=box, layout=layout).result(), field[box])


def test_fields_and_elements_longer_than_a_run(stage):
    records = np.zeros(3, [("id", "u1"), ("image", "f8", 100_000)])
    records["id"], records["image"] = [1, 2, 3], ramp(3, 100_000)
    stage.put("r", records)
    stage.put("s", {"x": ramp(300_000), "id": np.arange(300_000, dtype="i4")})
    assert_same(stage.get("r", box=np.s_[::-2]), records[::-2])
    assert_same(stage.get("r", field="image"), records["image"])
    apart = stage.get("s", layout="soa")
    assert_same(apart["x"], ramp(300_000))
    assert_same(apart["id"], np.arange(300_000, dtype="i4"))


def test_more_blocks_than_one_transfer_names(stage):
    field = ramp(5000, 4)
    with stage.step(0) as step:
        for row in range(len(field)):
            step.put("u", field[row : row + 1], box=np.s_[row : row + 1, :], shape=field.shape)
    assert_same(stage.get("u"), field)
    assert_same(stage.view("u"), field)


def test_threads_transfer_side_by_side_and_their_links_end_with_the_stage(serve, connect):
    service = serve()
    watch = connect(service)
    watch.put("warm", ramp(8 * MIB)), watch.delete("warm")
    stage = connect(service)

    def exchange(number):
        for step in range(5):
            stage.put(f"u{number}", data := ramp(MIB // 8, start=number + step), step)
            assert_same(stage.get(f"u{number}", step), data)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(exchange, range(4)))
    with_links = descriptors(service)
    stage.close()
    until(lambda: descriptors(service) <= with_links - 2)


@pytest.mark.parametrize("call", ["put", "get"])
def test_a_client_that_stalls_in_a_transfer_holds_up_no_other(serve, connect, fork, call):
    service = serve(memory=4 * LARGE)
    stage = connect(service)
    stage.put("u", data := np.ones(LARGE, "u1"))

    def program():
        own = connect(service)
        while True:
            own.put("v", data) if call == "put" else own.get("u", out=data)

    child = fork(program)
    until(lambda: stage.stats()["network_bytes"] > LARGE)
    suspend(child.pid)
    stage.put("w", ramp(MIB))
    assert_same(stage.get("w"), ramp(MIB))
    child.kill()
    for name in stage.variables():
        stage.delete(name)
    until_stats(stage, resident_bytes=0)


def test_a_server_that_falls_silent_in_a_transfer_is_given_up(serve, connect, cleanup):
    service = serve(memory=2 * LARGE, silence=1)
    stage = connect(service)
    with (
        pytest.raises(hs.PeerFailed, match="gone silent"),
        stage.reserve("u", dtype="u1", shape=LARGE),
    ):
        cleanup.callback(os.kill, service.pid, signal.SIGCONT)
        suspend(service.pid)


def test_ctrl_c_ends_a_transfer_and_the_stage_goes_on(serve, connect, fork):
    service = serve(memory=3 * LARGE)

    def program():
        stage = connect(service)
        stage.put("u", ramp(MIB))
        with pytest.raises(KeyboardInterrupt), stage.reserve("v", dtype="u1", shape=LARGE):
            suspend(service.pid)
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        os.kill(service.pid, signal.SIGCONT)
        stage.put("u", ramp(MIB, start=1))
        return stage.variables(), stage.get("u")

    names, got = fork(program).result()
    assert names == ["u"]
    assert_same(got, ramp(MIB, start=1))
