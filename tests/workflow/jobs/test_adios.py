"""ADIOS2 programs as sources: BP files, and live streams on loopback."""

import json
import subprocess
import sys

import numpy as np
import pytest
from workflow.conftest import refusal
from workflow.jobs.test_sources import read, read_blocks

WRITER = """
import os, sys, adios2, numpy as np

io = adios2.Adios().declare_io("sim")
io.set_engine(sys.argv[1])
io.set_parameters({"NetworkInterface": "lo", "QueueLimit": "1"})
with adios2.Stream(io, sys.argv[2], "w") as out:
    for step in range(3):
        out.begin_step()
        for start in 0, 2:
            out.write("E/x", np.full((2, 3), step + start, "f4"), [4, 3], [start, 0], [2, 3])
        out.write_attribute("units", "V/m", "E/x")
        out.write_attribute("spacing", [0.5, 2.0], "E/x")
        for count in 1, 2 + step:
            out.write("ids", np.arange(count), [], [], [count])
        for rows, columns in (1, 2), (0, 2), (2, 1):
            out.write("patch", np.full((rows, columns), rows), [], [], [rows, columns])
        out.write(f"/data/{10 * step}/rho", np.array([step * 1j], "c8"), [1], [0], [1])
        for name, shape, start in ("image", [2], [0]), ("torn", [3], [0]), ("flags", [], []):
            out.write(name, np.array([step, 255], "u1"), shape, start, [2])
        out.write("phase", f"n{step}")
        if step != 1:
            out.write("dt", np.array(step / 4))
        out.end_step()
    if sys.argv[3:] == ["dies"]:
        os._exit(0)
"""
FIELD = [[[step] * 3] * 2 + [[step + 2] * 3] * 2 for step in range(3)]
PATCHES = [[[1, 1]], [], [[2], [2]]]
READER = """
print([stage.get("e", step).tolist() for step in stage.steps("e")])
print({step: float(stage.get("dt", step)) for step in stage.steps("dt")})
"""
LIVE = """
    tasks:
      sim: {command: python sim.py SST fields %s}
      read: {command: python read.py, reads: [e, dt]}
    data:
      e: {source: {path: "fields.sst:/E/x", engine: sst, parameters: {NetworkInterface: lo}}}
      dt: {source: {path: "fields.sst:/%s", engine: sst}, queue: 1}
    """


def write(folder, *arguments):
    subprocess.run([sys.executable, "-c", WRITER, *arguments], cwd=folder, check=True)


@pytest.fixture
def coupled(project):
    project.write("sim.py", WRITER)
    project.programs(read=READER)
    project.env["ADIOS2_IP"] = "127.0.0.1"
    return project


@pytest.mark.parametrize("engine", ["BP5", pytest.param("BP4", marks=pytest.mark.full)])
def test_every_kind_of_variable_is_read_from_a_file(tmp_path, engine):
    write(tmp_path, engine, "out.bp")

    def values(name):
        return {step: x.tolist() for step, (x, _) in read(tmp_path / f"out.bp:/{name}").items()}

    assert values("E/x") == dict(enumerate(FIELD))
    assert read_blocks(tmp_path / "out.bp:/ids") == {k: [[0], [*range(2 + k)]] for k in range(3)}
    assert read_blocks(tmp_path / "out.bp:/patch") == dict.fromkeys(range(3), PATCHES)
    assert values("data/*/rho") == {step: [step * 1j] for step in range(3)}
    assert values("image") == {step: [step, 255] for step in range(3)}
    assert read_blocks(tmp_path / "out.bp:/flags") == {step: [[step, 255]] for step in range(3)}
    with pytest.raises(ValueError, match="leave a hole"):
        values("torn")
    assert values("phase") == {0: "n0", 1: "n1", 2: "n2"}
    assert values("dt") == {0: 0, 2: 0.5}
    array, attrs = read(tmp_path / "out.bp:/E/x")[2]
    assert (array.dtype, attrs) == (np.float32, {"units": "V/m", "spacing": [0.5, 2.0]})


def test_files_that_are_unfinished_or_lack_the_variable_are_refused(tmp_path, load):
    def fault(path):
        return refusal(
            load, f"tasks: {{a: {{command: 'true'}}}}\ndata: {{u: {{source: '{path}'}}}}"
        )[0]

    write(tmp_path, "BP5", "dead.bp", "dies")
    assert "its writer has not closed it" in fault("dead.bp:/E/x")
    write(tmp_path, "BP5", "out.bp")
    assert "Did you mean '/E/x'?" in fault("out.bp:/E/y")
    data = tmp_path / "out.bp/data.0"
    data.write_bytes(data.read_bytes()[: data.stat().st_size // 2])
    assert "cannot be read" in fault("out.bp:/E/x")
    (tmp_path / "out.bp").rename(tmp_path / "out")
    assert "Add `engine: bp`" in fault("out:/E/x")


@pytest.mark.full
def test_local_arrays_and_bytes_come_through_a_live_stream(coupled):
    run = coupled.run("""
        tasks:
          sim: {command: python sim.py SST fields}
          read: {command: python read.py, reads: [e, dt]}
        data:
          e: {source: {path: "fields:/ids", engine: sst, parameters: {NetworkInterface: lo}}}
          dt: {source: {path: "fields:/dt", engine: sst}}
          image: {source: {path: "fields:/image", engine: sst}, archive: image.h5}
          patch: {source: {path: "fields:/patch", engine: sst}, archive: image.h5}
        """)
    assert json.loads(run.lines("read")[0]) == [[0, *range(2 + step)] for step in range(3)]
    assert read(run.folder / "image.h5:/image/2")[0][0].tolist() == [2, 255]
    assert read_blocks(run.folder / "image.h5:/patch/2") == {0: PATCHES}


def test_a_live_writer_feeds_several_variables(coupled):
    run = coupled.run(LIVE % ("", "dt"))
    assert run.lines("read") == [json.dumps(np.array(FIELD, float).tolist()), "{0: 0.0, 2: 0.5}"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("end", "name", "cause"), [("dies", "dt", "source.e"), ("", "dx", "no variable '/dx'")]
)
def test_a_live_writer_that_dies_or_lacks_a_variable_fails_the_run(coupled, end, name, cause):
    assert cause in coupled.run(LIVE % (end, name), status=1).err


@pytest.mark.full
def test_the_contact_file_of_a_dead_writer_is_passed_over(coupled):
    coupled.run(LIVE % ("dies", "dt"), status=1)
    assert (coupled.path / "fields.sst").exists()
    coupled.programs(sim="until('go')\n" + WRITER)
    (log := coupled.path / "run/logs/source.e.log").unlink()
    process = coupled.launch(LIVE % ("", "dt"))
    coupled.until(lambda: log.exists() and "does not answer" in log.read_text())
    (coupled.path / "go").touch()
    assert json.loads(coupled.finish(process).lines("read")[0]) == FIELD


@pytest.mark.full
def test_a_writer_that_never_comes_is_explained(coupled):
    workflow = """
        tasks: {a: {command: 'true'}}
        data: {e: {source: {path: "fields:/E/x", engine: sst, timeout: 0.2}}}
        """
    assert "no program has opened the SST stream" in coupled.run(workflow, status=1).err


@pytest.mark.full
def test_a_file_is_read_after_the_task_that_writes_it(coupled):
    run = coupled.run("""
        tasks:
          sim: {command: python sim.py BP5 $HETSTAGE_RUN_DIR/out.bp}
          read: {command: python read.py, reads: [e, dt]}
        data:
          e: {source: {path: "$HETSTAGE_RUN_DIR/out.bp:/E/x", after: sim}}
          dt: {source: {path: "$HETSTAGE_RUN_DIR/out.bp:/dt", after: sim}}
        """)
    assert json.loads(run.lines("read")[0]) == FIELD
