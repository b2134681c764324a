"""Writes the sample of a new version of the stored formats: python -m persistent.sample FILE.

It is a tar file of a service that was killed, with its shared memory and a backup. The samples of
earlier versions stay as they are.
"""

import os
import sys
import tarfile
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from persistent.services import Service
from persistent.test_runs import Run
from stage.plans import put_steps, stream

from hetstage.service.control import TaskPlan
from hetstage.service.service_folder import MEMORY_VARIABLE, read_record, write_record

PLANS = [TaskPlan("sim"), TaskPlan("ana", restarts=True)], [stream(every=2)]
LAG_PLANS = [TaskPlan("sim", 2), TaskPlan("ana")], [stream("w")]
#: A batch of blocks that cannot be joined, and one block by itself.
PATCHES = [
    np.arange(6).reshape(2, 3),
    np.ones((0, 3), int),
    np.eye(2, dtype=int),
    np.tri(99, dtype=int),
]


def fill(service, cleanup):
    with service.connect() as stage:
        stage.put("grid", np.arange(12.0).reshape(4, 3).T, 5, attrs={"dims": ["y", "x"]})
        stage.put("grid", [[-1.0]], 5, box=np.s_[1:2, 1:2], shape=(3, 4), attrs={"t": 0.5})
        stage.put("records", {"id": np.arange(3, dtype="u2"), "x": np.ones(3, "f4")})
        stage.put("unshaped", np.arange(4), box=np.s_[:4])
        stage.put("half", np.ones(2), box=np.s_[:2], shape=4)
        stage.put("spilled", np.arange(9000) % 7)
        with stage.step(0) as step:
            step.put("stepped", np.arange(40_000) % 5)
            for level, block in enumerate(PATCHES):
                step.put_block("patches", block, attrs={"level": level})
        stage.put("unshaped", np.arange(0), box=np.s_[4:4])
    flow = Run(service, "heat", cleanup, *PLANS)
    put_steps(flow.start("sim"), range(7))
    flow.end("sim")
    flow.start("ana").release("u", 2)
    # A rank lags so far that the first steps leave only their digests.
    flow = Run(service, "lag", cleanup, *LAG_PLANS)
    (first, _), ana = flow.start("sim"), flow.start("ana")
    for step in range(70):
        first.put("w", np.arange(5.0), step, attrs={"t": step})
        ana.get("w", step)
        ana.release("w", step)


def relocate(root, keep_folder, spill_folder, **more):
    marker = root / "stage" / "running.json"
    places = {"keep_folder": str(keep_folder), "spill_folder": str(spill_folder)}
    write_record(marker, read_record(marker) | places | more)


def main(file):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        os.environ[MEMORY_VARIABLE] = scratch
        service = Service(root / "stage").start(memory="64KiB", patience=1)
        with ExitStack() as cleanup:
            fill(service, cleanup)
        with suppress(InterruptedError), service.connect() as stage, stage.step(1) as step:
            step.put("stepped", np.arange(3))
            step.put_block("patches", PATCHES[-1])
            service.back_up(root / "backup")
            service.kill()
            raise InterruptedError
        service.memory.rename(root / "memory")
        (service.path / service.memory.name).rename(root / "spill")
        relocate(root, "memory", "spill", folder="stage", hosts=["host"], pids=[0])
        names = ["stage/service.json", "stage/running.json", "memory", "spill", "backup"]
        with tarfile.open(file, "w:xz") as archive:
            for name in names:
                archive.add(root / name, name)


if __name__ == "__main__":
    main(sys.argv[1])
