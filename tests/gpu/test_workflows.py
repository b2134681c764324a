"""Runs whose blocks stay on the GPU."""

import shutil

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from workflow.conftest import load, project, refusal  # noqa: F401

import hetstage as hs

pytestmark = pytest.mark.usefixtures("gpu_for_children")

COMMON = """
from gpu.driver import Gpu
gpu = Gpu()
field = np.random.default_rng(0).random((16, 64, 64))
"""
WRITER = """
for k in range(12):
    box = hs.decompose(field.shape, ranks, rank)
    stage.put("u", gpu.array(field[box] + k), k, box=box, shape=field.shape)
"""
READER = """
for k in stage.steps("u"):
    assert (gpu.fetch(stage.view("u", k, layout="F", device=0)) == field + k).all()
    print(k)
"""
WORKFLOW = """
staging: {gpu_memory: %s}
tasks:
  solver: {command: python writer.py, ranks: 2, writes: [u]}
  analysis: {command: python reader.py, reads: [u]}
"""


def findings(run):
    return [finding for finding in hs.load_run(run.folder).findings if finding.kind == "gpu"]


def test_the_report_names_the_setting_that_keeps_blocks_off_the_bus(project):  # noqa: F811
    project.programs(writer=COMMON + WRITER, reader=COMMON + READER)
    [finding] = findings(project.run(WORKFLOW % 0))
    assert "12 steps of 'u' went from a GPU through the host's memory to a GPU" in finding.text
    assert finding.setting.startswith("staging: {gpu_memory: ")

    shutil.rmtree(project.path / "run")
    run = project.run(WORKFLOW % "16MiB")
    assert run.lines("analysis") == [str(k) for k in range(12)]
    assert findings(run) == []
    assert run.summary["stats"]["peak_resident_bytes"] == 0


@pytest.mark.full
def test_an_archive_and_a_restarted_writer(project):  # noqa: F811
    crash = "    if (k, attempt) == (5, 0): os.kill(os.getpid(), 9)\n"
    project.programs(writer=COMMON + WRITER + crash, reader=COMMON + READER)
    workflow = (WORKFLOW % "16MiB").replace("ranks: 2", "ranks: 2, restarts: 1")
    run = project.run(workflow + "data: {u: {archive: u.h5}}\n")
    assert run.lines("analysis") == [str(k) for k in range(12)]
    field = np.random.default_rng(0).random((16, 64, 64))
    with h5py.File(run.folder / "u.h5") as archive:
        for k in range(12):
            assert_array_equal(archive[f"u/{k}"], field + k)


@pytest.mark.full
def test_a_steady_stream_moves_between_the_host_and_the_gpu(project):  # noqa: F811
    writer = """
for k in range(900):
    stage.put("u", gpu.array(field[0] + k) if k // 150 % 2 else field[0] + k, k)
"""
    reader = """
out = gpu.array(field[0])
for k in stage.steps("u"):
    if k // 100 % 4 == 2:
        found = gpu.fetch(stage.view("u", k, device=0))
    else:
        found = stage.get("u", k, out=out).fetch() if k // 100 % 4 == 3 else stage.get("u", k)
    assert (found == field[0] + k).all()
print(k)
"""
    project.programs(writer=COMMON + writer, reader=COMMON + reader)
    run = project.run((WORKFLOW % "2MiB").replace("ranks: 2", "ranks: 1"))
    assert run.lines("analysis") == ["899"]
    assert run.summary["stats"]["peak_gpu_bytes"] > 0


@pytest.mark.full
def test_a_late_put_is_compared_with_the_block_on_the_gpu(project):  # noqa: F811
    writer = """
stage.put("u", gpu.array(field))
until("read")
stage.put("u", gpu.array(field.copy("F")))
try:
    stage.put("u", gpu.array(-field))
except hs.WorkflowError as error:
    print("refused")
"""
    project.programs(writer=COMMON + writer, reader=COMMON + READER + '    mark("read")\n')
    run = project.run((WORKFLOW % "16MiB").replace("ranks: 2", "ranks: 1"))
    assert run.lines("solver") == ["refused"]


def test_a_persistent_service_is_refused(load):  # noqa: F811
    workflow = "staging: {gpu_memory: 1GiB, service: kept}\ntasks: {sim: {command: python sim.py}}"
    assert "keeps blocks in host memory" in refusal(load, workflow)[0]
