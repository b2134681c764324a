"""Archives of a workflow's variables."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from archives.writing import write
from hosts.cluster import why_not
from hypothesis import given
from hypothesis import strategies as st
from workflow.conftest import refusal

from hetstage.archives.slabs import slabs
from hetstage.errors import WorkflowError
from hetstage.workflow.launch.archive_ids import check_resumable
from hetstage.workflow.plan.run_folder import RunFolder

ARRAYS = """
import numpy as np
particle = np.dtype([("id", "u2"), ("x", "f8", 3), ("tag", "U2")], align=True)
ARRAYS = {
    0: np.asfortranarray(np.arange(105.0).reshape(3, 5, 7)),
    1: np.array(2.5, ">f4"),
    4: np.zeros((0, 3), "i1"),
    5: np.array([(1, [1, 2, 3], "é"), (2, [4, 5, 6], "ab")], particle),
    6: np.array(["2001-02-03"], "M8[s]"),
    7: np.array([1 + 2j], "c8"),
    8: np.array([True, False]),
    9: np.array([b"ab", b"c"]),
}
"""


def test_an_archive_has_every_step_as_it_was_put(project):
    project.write("arrays.py", ARRAYS)
    project.programs(
        sim="""
        from arrays import ARRAYS
        for step, array in ARRAYS.items():
            attrs = {"time": step / 2, "dims": ["x", "y", "z"][: array.ndim], "mesh": {"dx": None}}
            stage.put("u", array, step, attrs=attrs)
            stage.put("mesh/x", [step], step)
        """,
        report="""
        import h5py
        print(len(h5py.File(os.environ["HETSTAGE_RUN_DIR"] + "/out/all.h5")["u"]))
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, writes: [u, mesh/x]}
          report: {command: python report.py, after: [sim]}
        data:
          u: {archive: out/all.h5, queue: 1, when_full: drop}
          mesh/x: {archive: out/all.h5}
        """)
    exec(ARRAYS, put := {})
    assert run.log("report") == f"{len(put['ARRAYS'])}\n"
    with h5py.File(run.folder / "out/all.h5") as archive:
        assert archive.attrs["hetstage_archive_version"] == 2
        for step, array in put["ARRAYS"].items():
            dataset = archive[f"u/{step}"]
            np.testing.assert_array_equal(dataset[...], array, strict=True)
            assert dataset.attrs["time"] == step / 2
            assert archive[f"mesh/x/{step}"][0] == step
        assert list(archive["u/0"].attrs["dims"]) == ["x", "y", "z"]
        assert json.loads(archive["u/0"].attrs["mesh"]) == {"dx": None}


def test_a_file_in_an_archives_way_is_kept(project):
    precious = project.write("u.h5", "precious")
    project.programs(sim="stage.put('u', np.arange(5_000_000.0).reshape(5, -1))")
    run = project.run(f"""
        tasks: {{sim: {{command: python sim.py, writes: [u]}}}}
        data: {{u: {{archive: {precious}}}}}
        """)
    assert (project.path / "u.h5.old1").read_text() == "precious"
    assert "kept as u.h5.old1" in run.err
    with h5py.File(precious) as archive:  # It is larger than one slab.
        np.testing.assert_array_equal(archive["u/0"], np.arange(5_000_000.0).reshape(5, -1))


def test_an_archive_that_is_removed_fails_the_run(project):
    project.programs(
        sim="""
        archive = os.environ["HETSTAGE_RUN_DIR"] + "/u.h5"
        stage.put("u", 0, 0)
        until("run/logs/archive.u.log")
        until(lambda: "step 0" in open("run/logs/archive.u.log").read())
        os.remove(archive)
        stage.put("u", 1, 1)
        """
    )
    workflow = "tasks: {sim: {command: python sim.py, writes: u}}\ndata: {u: {archive: u.h5}}"
    run = project.run(workflow, status=1)
    assert "First failure: task 'archive.u'" in run.err
    assert "another program has moved, removed or rewritten" in run.err


@given(st.lists(st.integers(0, 6), max_size=4), st.integers(1, 200))
def test_slabs_tile_an_array_in_order_within_the_limit(shape, limit_bytes):
    array = np.arange(np.prod(shape, dtype=int), dtype="i4").reshape(shape)
    parts = [array[box] for box in slabs(array.shape, array.itemsize, limit_bytes)]
    assert all(part.nbytes <= max(limit_bytes, array.itemsize) for part in parts)
    assert [item for part in parts for item in part.flat] == list(array.flat)


def test_a_hole_fails_the_run_and_later_steps_are_archived(project):
    project.programs(
        sim="""
        for step, length in enumerate([4, 3, 4]):
            stage.put("u", np.ones(length), step, box=slice(0, length), shape=4)
        """
    )
    workflow = "tasks: {sim: {command: python sim.py, writes: u}}\ndata: {u: {archive: u.h5}}"
    run = project.run(workflow, status=1)
    assert "First failure: task 'archive.u'" in run.err and "[3:4]" in run.err
    assert "'archive.u' missed 1 step of 'u': 1 had a hole\n" in run.out
    with h5py.File(run.folder / "u.h5") as archive:
        assert list(archive["u"]) == ["0", "2"]


def test_all_formats_in_one_run(project):
    project.programs(
        sim="""
        for step in range(4):
            field = np.arange(600 * 500.0).reshape(600, 500) + step
            attrs = {"dims": ["y", "x"], "time": step / 2}
            stage.put("odd", step, 2 * step + 1)
            for name in "u", "v", "w":
                stage.put(name, field if name == "v" else field[:3, :4], step, attrs=attrs)
        """
    )
    run = project.run("""
        tasks: {sim: {command: python sim.py, writes: [u, v, w, odd]}}
        data:
          u: {archive: {path: u.h5, every: 2, compression: GZIP}}
          v: {archive: {path: v.zarr/, ranks: 2}}
          w: {archive: w.vtkhdf}
          odd: {archive: {path: u.h5, every: 2}}
        """)
    assert run.lines("archive.v")[-1].endswith("step 3")
    assert "has no step" in run.log("archive.odd")
    assert run.summary["variables"]["u"]["archive"] == "u.h5"
    assert not list(run.folder.glob(".*"))
    field = np.arange(600 * 500.0).reshape(600, 500)
    v = xr.open_zarr(run.folder / "v.zarr", chunks=None).v
    np.testing.assert_array_equal(v, [field + step for step in range(4)])
    assert v.time.values.tolist() == [0, 0.5, 1, 1.5]
    for name, path, steps in ("u", "u.h5", [0, 2]), ("w", "w.vtkhdf", [0, 1, 2, 3]):
        found = xr.open_dataset(run.folder / path, engine="hetstage")[name]
        np.testing.assert_array_equal(found, [field[:3, :4] + step for step in steps])


def test_a_second_run_cannot_take_a_live_archive(project):
    project.programs(
        sim="""
        stage.put("u", 0, 0)
        until("go")
        stage.put("u", 1, 1)
        """
    )
    process = project.launch(f"""
        tasks: {{sim: {{command: python sim.py, writes: u}}}}
        data: {{u: {{archive: {project.path}/u.h5}}}}
        """)
    log = project.path / "run/logs/archive.u.log"
    project.until(lambda: log.exists() and "step 0" in log.read_text())
    second = project.start("run", "workflow.yaml", "--run-dir", "second")
    assert "another run is writing the archive" in second.communicate(timeout=90)[1]
    live = xr.open_dataset(project.path / "u.h5", engine="hetstage")
    project.write("go", "")
    assert (project.finish(process).status, second.returncode) == (0, 2)
    assert live.u.values.tolist() == [0]
    assert xr.open_dataset(project.path / "u.h5", engine="hetstage").u.values.tolist() == [0, 1]


@pytest.mark.full
@pytest.mark.parametrize("archive", ["u.zarr", "{path: u.zarr, ranks: 2}"])
def test_a_step_that_does_not_fit_fails_the_run_and_the_earlier_ones_stay(project, archive):
    project.programs(sim="for n in range(4): stage.put('u', np.ones(2 + n // 3), n)")
    tasks = "tasks: {sim: {command: python sim.py, writes: u}}"
    run = project.run(f"{tasks}\ndata: {{u: {{archive: {archive}}}}}", status=1)
    assert "'u' step 3 does not fit a Zarr archive" in run.err
    assert xr.open_zarr(run.folder / "u.zarr").step.values.tolist() == [0, 1, 2]


@pytest.mark.full
@pytest.mark.parametrize("options", ["path: $disk/u.h5", "path: $disk/u.zarr, ranks: 2"])
def test_a_full_disk_is_named_and_the_resumed_run_adds_the_rest(project, options):
    if reason := why_not():
        pytest.skip(f"cannot mount a small file system: {reason}")
    project.programs(
        sim="for n in range(8): stage.put('u', np.random.default_rng(n).random(70_000), n)"
    )
    project.write(
        "workflow.yaml",
        f"""
        params: {{disk: {project.path}/disk}}
        staging: {{service: service, memory: 64MiB}}
        tasks: {{sim: {{command: python sim.py, writes: u}}}}
        data: {{u: {{archive: {{{options}}}}}}}
        """,
    )
    script = """
        mkdir disk && mount -t tmpfs -o size=2m x disk
        "$@" run workflow.yaml --run-dir run
        mount -o remount,size=20m disk
        "$@" run --resume run; status=$?
        "$@" stop service --discard; cp -r disk copy; exit $status
        """
    project.prefix, project.is_distributed = ["unshare", "--mount", "sh", "-c", script, "sh"], True
    run = project.hetstage()
    project.until(lambda: not project.processes())
    assert run.status == 0 and "The disk is full" in run.err, run.err
    [path] = (project.path / "copy").iterdir()
    expected = [np.random.default_rng(n).random(70_000) for n in range(8)]
    np.testing.assert_array_equal(xr.open_dataset(path, engine="hetstage").u, expected)


def test_a_run_is_resumed_only_into_its_own_archive(project):
    project.programs(
        sim="""
        stage.put("u", 1, 0)
        until("run/logs/archive.u.log")
        until(lambda: "step 0" in open("run/logs/archive.u.log").read())
        assert os.path.exists("mended")
        stage.put("u", 2, 1)
        """
    )
    path = project.path / "u.h5"
    project.is_distributed = True  # The service stays.
    try:
        workflow = f"""
            staging: {{service: service, memory: 16MiB}}
            tasks: {{sim: {{command: python sim.py, writes: u}}}}
            data: {{u: {{archive: {path}}}}}
            """
        run = project.run(workflow, status=1)
        folder, paths = RunFolder(run.folder), {"u": path}
        own = path.rename(project.path / "moved")
        assert "u.h5 is gone" in project.hetstage("run", "--resume", "run").err
        write(path, {0: np.array(7), 1: np.array(8)})
        with pytest.raises(WorkflowError, match="is not the one that this run wrote"):
            check_resumable(folder, paths)
        with pytest.raises(WorkflowError, match="another run has written"):
            check_resumable(RunFolder(project.path / "not begun"), paths)
        own = own.rename(f"{path}.old1")
        with pytest.raises(WorkflowError, match="another run has renamed"):
            check_resumable(folder, paths)
        own.replace(path)
        project.write("mended", "")
        assert project.hetstage("run", "--resume", "run").status == 0
    finally:
        project.hetstage("stop", "service", "--discard")
        project.until(lambda: not project.processes())
    assert xr.open_dataset(path, engine="hetstage").u.values.tolist() == [1, 2]


@pytest.mark.full
def test_the_archive_of_a_killed_archiver_is_left_writable(project):
    project.programs(
        sim="""
        stage.put("u", 1, 0)
        until("run/logs/archive.u.log")
        until(lambda: "step 0" in open("run/logs/archive.u.log").read())
        mark("archived")
        signal.pause()
        """
    )
    workflow = "tasks: {sim: {command: python sim.py, writes: u}}\ndata: {u: {archive: u.h5}}"
    process = project.launch(workflow)
    project.marked("archived")
    for pid in project.processes():
        with suppress(OSError):
            if b"hetstage.workflow.jobs.archiver" in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGKILL)
    assert project.finish(process).status == 1
    assert (project.path / "run/u.h5").stat().st_mode & 0o200


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("u: {archive: u.NC}", ".nc stands for netCDF, which no archive is"),
        ("u: {archive: u.zarr.zip}", ".zip stands for a packed file"),
        ("u: {archive: {path: u.h5, ranks: 2}}", "one rank writes HDF5"),
        ("u: {archive: {path: u.vtkhdf, compression: zstd}}", "Use none or gzip"),
        ("u: {archive: {path: u.h5, compression: lz4}}", "zstd"),
        ("u: {archive: {every: 2}}", "data.u.archive has no `path`"),
        ("u: {archive: {path: u.h5, evry: 2}}", "'every'"),
        ("u: {archive: u.h5, compression: gzip}", "It belongs under `data: NAME: archive:`"),
        ("u: {archive: a.zarr}, v: {archive: a.zarr/v.zarr}", "lies within that of 'u'"),
        ("u: {archive: a.vtkhdf}, v: {archive: {path: a.vtkhdf, every: 2}}", "differ in `every`"),
        ("u: {archive: {path: u.h5, mesh: points}}", "only a .vtkhdf has a `mesh`"),
        ("u: {archive: {path: a.vtkhdf, mesh: point_data}}", "this mesh has no points"),
        ("u: {archive: {path: a.vtkhdf, mesh: points, every: 2}}", "only to the mesh's data"),
        ("u: {archive: a.vtkhdf}, v: {archive: {path: a.vtkhdf, mesh: points}}", "with a mesh"),
        ("u: &a {archive: {path: a.vtkhdf, mesh: points}}, v: *a", "several variables are the"),
    ],
)
def test_faulty_options_are_refused(load, data, expected):
    text = f"tasks: {{sim: {{command: python sim.py, writes: [u, v]}}}}\ndata: {{{data}}}"
    assert expected in refusal(load, text)[0]


@pytest.mark.parametrize(
    ("archive", "package", "extra"),
    [("u.zarr", "zarr", "zarr"), ("{path: u.h5, compression: zstd}", "hdf5plugin", "zstd")],
)
def test_a_missing_extra_is_named_before_the_run(load, monkeypatch, archive, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    text = f"tasks: {{sim: {{command: echo, writes: u}}}}\ndata: {{u: {{archive: {archive}}}}}"
    assert f"pip install 'hetstage[{extra}]'" in refusal(load, text)[0]
