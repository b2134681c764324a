"""The datasets of a workflow's HDF5 files: as variables, by modes, and through links."""

from pathlib import Path

import h5py
import pytest
from hdf5.builds import Build
from hdf5.workflows.pairs import pair, warnings


@pytest.mark.parametrize("mode", ["memory", pytest.param("file", marks=pytest.mark.full)])
def test_linked_files_keep_their_versions_while_a_file_is_open(flow, mode):
    flow.programs(
        sim="""
        layout = h5py.VirtualLayout((3, 5), "f8")
        for row, name in enumerate(["a.h5", "b.h5", "a.h5"]):
            layout[row] = h5py.VirtualSource(name, "g/u", (5,))
        for n in range(1, 4):
            for name in ("a.h5", "b.h5", "c.h5"):
                write(name, n, 5)
            with h5py.File("all.h5", "w") as file:
                file.create_virtual_dataset("v", layout)
                file["c"] = h5py.ExternalLink("c.h5", "g")
        """,
        ana="""
        for n in range(1, 4):
            with h5py.File("all.h5") as file:
                assert h5py.h5d.open(file.id, b"c/u").shape == (5,)
                for _ in range(2):
                    assert set(file["v"][:].flat) == {file["c/u"][0]} == {n}
        """,
    )
    assert warnings(flow.run(pair("*.h5", mode, data="queue: 12")).summary) == []


def test_datasets_are_variables_and_variables_are_datasets(flow):
    flow.programs(
        sim="""
        with h5py.File("mesh.h5") as file:
            assert file["x"][:].tolist() == [1, 2] and file["y"][()] == 3
        for n in range(6):
            write(f"plt{n}.h5", n + read("in.h5"), 5)
            write("out.h5", n, 5)
        """,
        ana="""
        stage.put("mesh.h5/x", [1, 2])
        stage.put("mesh.h5/y", 3)
        for n in range(6):
            stage.put("in.h5/g/u", np.full(3, 100.0 * n), n)
            assert stage.get(f"plt{n}.h5/g/u", layout="F")[0] == 101 * n
        assert "has been freed" in failure(hs.MissingData, stage.get, "plt0.h5/g/u")
        assert "no task is left" in failure(hs.MissingData, stage.get, "plt6.h5/g/u")
        """,
        steps="print([int(stage.get('out.h5/g/u', n)[0]) for n in stage.steps('out.h5/g/u')])",
    )
    run = flow.run("""
        tasks:
          sim: {command: python sim.py, reads: [in.h5, mesh.h5], writes: ["plt*.h5", out.h5]}
          ana: {command: python ana.py, reads: ["plt*.h5"], writes: [in.h5/g/u, mesh.h5]}
          steps: {command: python steps.py, reads: {out.h5/g/u: {every: 2}}}
        data:
          "plt*.h5": {hdf5: memory}
          out.h5: {hdf5: memory, shallow: true}
          in.h5: {hdf5: memory}
          mesh.h5: {hdf5: memory}
        """)
    assert run.lines("steps") == ["[0, 2, 4]"]


def test_datasets_have_modes_of_their_own(flow):
    flow.programs(
        sim="""
        field = np.empty(100_000)
        for n in range(4):
            field[:] = n
            with h5py.File("out.h5", "w") as file:
                for name in ("lent", "disk", "deep"):
                    file.create_dataset(name, data=field)
        """,
        ana="""
        for n in range(4):
            with h5py.File("out.h5") as file:
                assert [np.unique(dataset).tolist() for dataset in file.values()] == [[n]] * 3
        """,
    )
    flow.run(pair("out.h5", data="datasets: {/lent: {shallow: true}, /disk: file}"))
    with h5py.File(flow.path / "out.h5") as file:
        assert list(file) == ["disk"] and file["disk"][-1] == 3


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("mode", ["memory", "both"])
def test_ranks_open_a_file_together(flow, mode):
    Build("2-mpich").compile(Path(__file__).parents[1] / "parallel.c", flow.path / "parallel")
    workflow = pair("p.h5", mode, "ranks: 3", "ranks: 2")
    workflow = workflow.replace("python sim.py", "./parallel write p.h5")
    assert (
        warnings(flow.run(workflow.replace("python ana.py", "./parallel read p.h5")).summary) == []
    )
