"""HDF5 archives of a workflow's variables."""

import json

import h5py
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hetstage.archives.slabs import slabs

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
