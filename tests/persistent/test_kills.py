"""Kills writers, readers and servers at random moments, and compares what is left with a model."""

import mmap
import random
import time
from pathlib import Path

import numpy as np
import pytest
from persistent.services import pattern
from stage.harness import MIB, until, until_stats

import hetstage as hs

WRITERS, READERS, STEPS = 2, 2, 4
# Of a row, in elements: in the message, in the pool, and enough for some to be spilled.
SIZES = (8, 5_000, 60_000, 60_000)
ABSENT = 0


def serial_of(row):
    """Which put a row is, after checking that it is all of that one."""
    serial = int(row[0]) >> 32
    assert np.array_equal(row, pattern(serial, len(row))), "a torn block"
    return serial


class Model:
    """In memory that outlives the forked writers. Each has a variable of two rows a step."""

    def __init__(self):
        shared = np.frombuffer(mmap.mmap(-1, 1 << 20), np.int64)
        self._books = shared[: WRITERS * STEPS * 2 * 256].reshape(WRITERS, STEPS, 2, 256)
        self.counts = shared[-2:]  # Of puts, and of gets.

    def begin(self, key, serial):
        """From now on, the row may be that of this put."""
        for book in self._books[key].reshape(-1, 256):
            book[book[0] + 2] = serial
            book[0] += 1

    def acknowledge(self, key, serial):
        for book in self._books[key].reshape(-1, 256):
            book[1] = serial
            book[0] = 0

    def allows(self, key, serial):
        book = self._books[key]
        return serial in book[1 : book[0] + 2]


def read_row(stage, writer, step, row, call="get"):
    try:
        return getattr(stage, call)(f"u{writer}", step, box=row, timeout=0)
    except (hs.MissingData, hs.StageTimeout, hs.PeerFailed):
        return None


def check(stage, model, writer):
    """For when nobody writes its variable, and the service is up."""
    for step in range(STEPS):
        for row in range(2):
            found = read_row(stage, writer, step, row)
            serial = ABSENT if found is None else serial_of(found)
            assert model.allows((writer, step, row), serial), (
                f"lost u{writer}[{row}] of step {step}"
            )


def write(path, model, writer, seed):
    chance, stage, name = random.Random(seed), hs.connect(path, timeout=None), f"u{writer}"
    stage.put(name, 0, STEPS)
    for serial in range((seed << 20) + 1, (seed + 1) << 20):
        step, row, kind = chance.randrange(STEPS), chance.randrange(2), chance.random()
        key, shape = (writer, step, row), (2, SIZES[step])
        if kind < 0.1:
            key, serial = (writer, step), ABSENT
        model.begin(key, serial)
        if serial == ABSENT:
            stage.delete(name, step)
        elif kind < 0.3:
            with stage.reserve(name, step, dtype=int, shape=shape, box=row) as block:
                block[...] = pattern(serial, shape[1])
        else:
            stage.put(name, pattern(serial, shape[1]), step, box=row, shape=shape)
        model.acknowledge(key, serial)
        model.counts[0] += 1
        if serial != ABSENT:
            assert serial_of(stage.get(name, step, box=row)) == serial


def read(path, model, seed):
    chance, stage, views = random.Random(seed), hs.connect(path, timeout=None), []
    while True:
        where = chance.randrange(WRITERS), chance.randrange(STEPS), chance.randrange(2)
        if (found := read_row(stage, *where, chance.choice(["get", "view"]))) is not None:
            views = [*views[-2:], (found, serial_of(found))]
            model.counts[1] += 1
        assert all(serial_of(view) == serial for view, serial in views), "a view has changed"
        time.sleep(0.001)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("servers", "kills", "server_share", "seed"),
    [
        (1, 200, 0.12, 1),
        pytest.param(1, 200, 0.5, 2, marks=pytest.mark.full),
        pytest.param(3, 200, 0.08, 3, marks=pytest.mark.full),
    ],
)
def test_nothing_is_lost_torn_or_leaked(folder, fork, servers, kills, server_share, seed):
    service = folder().start(servers, memory="2MiB", silence=2 * servers + 3)
    chance, model, seeds = random.Random(seed), Model(), iter(range(1, 1 << 10))

    def start(number):
        if number < WRITERS:
            return fork(write, service.path, model, number, next(seeds))
        return fork(read, service.path, model, next(seeds))

    def kill(child):
        child.kill()
        if child.join() != -9:
            child.result()  # It has found a fault.

    def descriptors():
        links = Path(f"/proc/{service.pids[0]}/fd").iterdir()
        return sum("segment-" not in str(link.readlink()) for link in links)

    clients = list(map(start, range(WRITERS + READERS)))
    for _ in range(kills):
        time.sleep(chance.uniform(0, 0.03))
        victim = chance.randrange(len(clients))
        if is_server := chance.random() < server_share:
            service.kill(chance.randrange(servers))
        if not is_server or chance.random() < 0.5:
            kill(clients[victim])
            clients[victim] = None
        if is_server:
            service.start()
        if clients[victim] is None:
            if victim < WRITERS and is_server:
                with hs.connect(service.path) as stage:
                    check(stage, model, victim)
            clients[victim] = start(victim)
    for client in clients:
        kill(client)
    assert min(model.counts) > kills

    stage = service.connect()
    until(lambda: service.status()["clients"] == 2)
    for writer in range(WRITERS):
        check(stage, model, writer)
        stage.delete(f"u{writer}")
    until_stats(stage, resident_bytes=0, replica_bytes=0, spilled_bytes=0, transit_bytes=0)
    assert service.memory_bytes() <= servers * 12 * MIB
    assert servers > 1 or descriptors() < 20
    service.stop()
    assert not service.memory.exists()
