"""Clients come, go and are killed, and the server stays as small as it was.

`make soak` sets HETSTAGE_SOAK_ROUNDS, for half an hour of it.
"""

import os
import random
import time
from pathlib import Path

import numpy as np
import pytest
from stage.harness import KIB, MIB, Child, abort, die, until

ROUNDS = int(os.environ.get("HETSTAGE_SOAK_ROUNDS", "24"))
CLIENTS = 50
SHAPE = (256, 128)


def visit(stage, name, step, rng):
    """Uses a few steps, and leaves in one of many states."""
    array = np.full(SHAPE, step, "f8")
    stage.put(name, array, step, borrow=rng.random() < 0.2)
    stage.put("small", step, step)
    assert (stage.get(name, step, layout="F") == step).all()
    held = [stage.view(name, step, box=np.s_[: rng.randint(1, 256)])]
    if rng.random() < 0.5:
        held.append(stage.get_async(name, step + 1))
        held.append(stage.reserve("never", step, dtype="f8", shape=SHAPE).__enter__())
        held.append(stage.put_async("large", array, step))
    next(stage.steps("small", latest=True))
    return die() if rng.random() < 0.5 else abort(stage)


def footprint(pid):
    """A process' private memory in bytes, and its descriptors."""
    status = Path(f"/proc/{pid}/status").read_text()
    private = int(status.partition("RssAnon:")[2].split()[0]) * KIB
    return private, len(list(Path(f"/proc/{pid}/fd").iterdir()))


@pytest.mark.full
@pytest.mark.timeout(0)
@pytest.mark.deployments("lone")
def test_memory_and_descriptors_stay_flat(serve, connect, control, tmp_path):
    service = serve(memory=8 * MIB, spill=tmp_path)
    stage, launcher = connect(service), control(service)
    footprints = []
    for number in range(ROUNDS):
        for step in range(2 * CLIENTS * number, 2 * CLIENTS * (number + 1), 2):
            rng = random.Random(step)
            name = f"u{step % 14}"
            child = Child(lambda n=name, s=step, r=rng: visit(connect(service), n, s, r))
            if child.join() == 0:
                child.result()
            time.sleep(0.1)
        until(lambda: launcher.status()["clients"] <= 2)
        for name in stage.variables():
            stage.delete(name)
        until(lambda: stage.stats()["resident_bytes"] == 0)
        footprints.append(footprint(service.pid))
    print(*footprints, sep="\n")
    (memory, descriptors), (last_memory, last_descriptors) = footprints[ROUNDS // 3], footprints[-1]
    assert last_descriptors <= descriptors
    assert last_memory <= memory + MIB
