"""Stages in real MPI jobs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from stage.arrays import assert_same, ramp
from stage.harness import PATIENCE

from hetstage.service.control import TaskPlan

PRELUDE = """
import sys
import numpy as np
from mpi4py import MPI
import hetstage as hs
comm = MPI.COMM_WORLD
"""

ROWS = """
with hs.connect(sys.argv[1], comm=comm) as stage:
    for step, counts in enumerate([(2, 0, 5000), (0, 0, 0), (1, 1, 1)]):
        start, count = sum(counts[: comm.rank]), counts[comm.rank]
        rows = np.arange(3.0 * start, 3.0 * (start + count)).reshape(count, 3)
        stage.put_rows("xyz", rows, step, attrs={"dims": ["particle", "axis"]})
    stage.put_rows("records", {"rank": np.full(comm.rank, comm.rank), "m": np.ones(comm.rank)})

    in_km = np.zeros((1, 3)).view(type("Quantity", (np.ndarray,), {"unit": "km"}))
    for odd in np.zeros((1, 2)), np.zeros((1, 3), "f4"), 1.0, [[1.0], [2.0, 3.0]], in_km:
        try:
            stage.put_rows("bad", odd if comm.rank == 1 else np.zeros((1, 3)))
        except ValueError as error:
            assert "rank 1" in str(error)
        else:
            raise AssertionError(odd)

    # The ranks are one writer, so a step with no shape waits for the last of them.
    if comm.rank > 0:
        comm.recv()
    stage.put("shapeless", [comm.rank], box=slice(comm.rank, comm.rank + 1))
    stage.finish("shapeless")
    if comm.rank < 2:
        assert stage.latest("shapeless") is None
        comm.send(None, comm.rank + 1)
"""


def mpiexec(ranks, program, *arguments, **environment):
    """With the MPI of this virtual environment, which is the one that its mpi4py loads."""
    launcher = Path(sys.executable).with_name("mpiexec")
    python = [sys.executable, "-m", "mpi4py", "-c", PRELUDE + program]
    return subprocess.run(
        [launcher if launcher.exists() else "mpiexec", "-n", str(ranks), *python, *arguments],
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def test_the_ranks_of_a_job_put_rows_and_steps_together(service, stage):
    job = mpiexec(3, ROWS, service.address)
    assert job.returncode == 0, job.stderr
    assert list(stage.steps("xyz")) == [0, 1, 2]
    for step, count in enumerate([5002, 0, 3]):
        assert_same(stage.get("xyz", step), ramp(count, 3))
    assert_same(stage.get("records", field="rank"), [1, 2, 2])
    assert_same(stage.get("shapeless"), [0, 1, 2])
    assert "bad" not in stage.variables()


def test_without_a_communicator_the_rows_are_the_whole_array(stage):
    stage.put_rows("xyz", np.ones((4, 3)))
    assert_same(stage.get("xyz"), np.ones((4, 3)))


def test_a_task_whose_world_has_another_size_is_told_of_the_wrong_mpiexec(workflow):
    run = workflow([TaskPlan("sim", 3)])
    identity = {"ADDRESS": run.service.address, "TASK": "sim", "RANK": "0", "RANKS": "3"}
    job = mpiexec(1, "hs.connect()", **{f"HETSTAGE_{key}": text for key, text in identity.items()})
    assert job.returncode != 0
    assert "started with 3 ranks, but the program counts 1" in job.stderr


def test_a_task_of_several_ranks_cannot_put_rows_without_a_communicator(workflow):
    first, _ = workflow([TaskPlan("sim", 2)]).start("sim")
    with pytest.raises(ValueError, match="comm"):
        first.put_rows("xyz", np.ones((4, 3)))
    assert first.variables() == []
