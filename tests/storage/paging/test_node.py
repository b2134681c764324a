"""The limit that the processes of a node share."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from native.inputs import SIZES
from numpy.testing import assert_array_equal
from storage.paging.sizes import eventually, noise

from hetstage import storage
from hetstage.base.sizes import parse_size

MIB = 1 << 20
LIMIT = 8 * MIB
SEGMENT = MIB // 8
SPARE = SEGMENT  # A store makes room for a segment and its copy, which zeros then do not need.

NEIGHBOUR = f"""
import sys
from hetstage.storage import ummap
m = ummap(sys.argv[1], {2 * LIMIT}, "u1", segment={SEGMENT})
for line in sys.stdin:
    print(eval(line), flush=True)
"""


@pytest.fixture(autouse=True)
def limit(own_node, monkeypatch):
    monkeypatch.setenv("UMMAP_MEM_LIMIT", " 8 MiB\r")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


@contextlib.contextmanager
def neighbour(folder):
    command = [sys.executable, "-c", NEIGHBOUR, folder / "neighbour"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:

        def ask(expression):
            print(expression, file=process.stdin)
            return int(process.stdout.readline())

        try:
            ask("0")
            yield process, ask
        finally:
            process.kill()


def resident(m):
    return m.stats()["resident_bytes"]


def after_a_pass(m):
    m.array[::SEGMENT].sum()
    return resident(m)


def test_static_shares_follow_who_is_there(ummap, path, tmp_path, own_node):
    data = noise(2 * LIMIT)
    with ummap(path, data.shape, "u1", segment=SEGMENT) as m:
        m.array[...] = data
        assert resident(m) == LIMIT
        with neighbour(tmp_path) as (_, ask):
            eventually(lambda: resident(m) == LIMIT // 2)
            assert after_a_pass(m) == LIMIT // 2
            assert ask("m.array.fill(1) or m.stats()['peak_bytes']") == LIMIT // 2 - SPARE
        eventually(lambda: after_a_pass(m) == LIMIT)
        assert_array_equal(m.array, data)
    assert not list(Path("/dev/shm").glob(f"*{own_node}"))


def test_the_share_of_the_dead_can_be_pinned_at_once(path, tmp_path):
    with storage.ummap(path, LIMIT, "u1", segment=SEGMENT) as m:
        with neighbour(tmp_path):
            assert m.stats()["share_bytes"] == LIMIT // 2
        with m.pin():
            assert resident(m) == LIMIT
        with neighbour(tmp_path):
            assert m.stats()["share_bytes"] == LIMIT // 2
        assert m.stats()["share_bytes"] == LIMIT


def test_dynamic_shares_are_lent_and_taken_back(ummap, path, tmp_path, monkeypatch):
    monkeypatch.setenv("UMMAP_MEM_MODE", "dynamic")
    with (
        ummap(path, 2 * LIMIT, "u1", segment=SEGMENT) as m,
        neighbour(tmp_path) as (process, ask),
    ):
        assert m.stats()["share_bytes"] == LIMIT // 2
        assert ask("m.array.fill(1) or m.stats()['resident_bytes']") == LIMIT - SPARE

        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        assert after_a_pass(m) <= 4 * SEGMENT
        process.send_signal(signal.SIGCONT)

        eventually(lambda: after_a_pass(m) >= LIMIT // 2)
        assert resident(m) + ask("m.stats()['resident_bytes']") <= LIMIT
        assert ask("m.array.sum()") == 2 * LIMIT
        process.kill()
        eventually(lambda: after_a_pass(m) == LIMIT)


def test_the_maps_of_a_process_share_its_part(ummap, tmp_path):
    data = noise(2 * LIMIT)
    with (
        ummap(tmp_path / "a", data.shape, "u1", segment=SEGMENT) as a,
        ummap(tmp_path / "b", data.shape, "u1", segment=2 * SEGMENT, policy="lifo") as b,
    ):
        a.array[...] = data
        b.array[...] = a.array
        assert LIMIT - 2 * SEGMENT < resident(a) + resident(b) <= LIMIT
        assert_array_equal(b.array, data)
        with pytest.raises(OSError, match="share of UMMAP_MEM_LIMIT is 8 MiB"), a.pin():
            pass


@pytest.mark.parametrize(("text", "size"), SIZES)
def test_sizes_mean_what_they_do_elsewhere(path, monkeypatch, text, size):
    monkeypatch.setenv("UMMAP_MEM_LIMIT", text)
    with storage.ummap(path, 1, "u1") as m:
        assert m.stats()["share_bytes"] == parse_size(text) == size


@pytest.mark.full
def test_no_more_than_1024_processes_share_a_limit(python):
    python("""
        np.arange(3).tofile("numbers")
        (hear, tell), (wait, hold) = os.pipe(), os.pipe()
        for member in range(1025):
            if os.fork() == 0:
                os.close(hold)
                try:
                    m = ummap("numbers", 3, "i8", mode="r", segment=4096)
                    os.write(tell, b"joined")
                except StorageError as error:
                    os.write(tell, str(error).encode())
                sys.exit(len(os.read(wait, 1)))
            answer = os.read(hear, 999)
            assert (b"joined" if member < 1024 else b"1024 processes share") in answer, answer
        os.close(hold)
        assert not any(os.wait()[1] for _ in range(1025))
    """)
