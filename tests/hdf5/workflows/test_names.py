"""What is at the path of a workflow's HDF5 file, and under which name it is found."""

import h5py
import pytest
from hdf5.workflows.pairs import pair, warnings


@pytest.mark.full
def test_netcdf_waits_for_a_first_version_and_may_open_it_twice(flow):
    flow.programs(
        sim="""
        import xarray as xr
        until(lambda: waits("waits for the file 'out.nc'"))
        xr.Dataset({"t": ("x", [1.0, 2.0])}, {"x": [5, 6]}).to_netcdf("out.nc")
        """,
        ana="""
        import xarray as xr
        with xr.open_dataset("out.nc") as data:
            pass
        assert data.t.sel(x=6) == 2
        """,
    )
    flow.run(pair("out.nc"))


def test_a_later_reader_sees_what_a_disk_would_show_and_no_real_file_is_lost(flow):
    flow.programs(
        sim="""
        for n in range(8):
            write(f"plt{n}.h5", -1)
            write(f"plt{n}.h5", n)
            with h5py.File("plt_log.h5", "a") as file:
                log = file.require_dataset("t", (n,), "i8", maxshape=(None,))
                log.resize(n + 1, 0)
                log[n] = n
        """,
        ana="""
        assert len(glob.glob("*.h5")) == len(glob.glob("../a/*.h5")) == 9
        for folder in ("", "../a/"):
            assert [read(f"{folder}plt{n}.h5") for n in range(8)] == list(range(8))
            assert h5py.File(f"{folder}plt_log.h5")["t"][:].tolist() == list(range(8))
        assert "to its `writes`" in failure(OSError, write, "plt9.h5", 0)
        """,
    )
    for name in "ab":
        (flow.path / name).mkdir()
    (flow.path / "a" / "plt1.h5").write_text("precious")
    workflow = pair(writer="cwd: a", reader="cwd: b, after: sim").replace("python ", "python ../")
    assert "is kept as" in flow.run(workflow).log("sim")
    assert [path.read_text() for path in flow.path.glob("[ab]/*")] == ["precious"]


def test_a_name_with_a_digit_is_no_series_and_an_unclosed_file_is_reported(flow):
    flow.programs(
        sim="""
        write("mesh.h5", 7)
        write("u2d.h5", 0)
        shown = os.path.getmtime("u2d.h5") - 1
        os.utime("u2d.h5", (shown, shown))
        until(lambda: waits("waits for a new version of 'u2d.h5'"))
        write("u2d.h5", 1)
        assert os.path.getmtime("u2d.h5") > shown
        write("u2d.h5", 2)
        mark("written")
        """,
        ana="""
        assert (read("mesh.h5"), read("u2d.h5")) == (7, 0)
        file = h5py.File("u2d.h5")
        until("written")
        assert file["g/u"][0] == read("u2d.h5") == 1
        """,
    )
    unread, reopened = sorted(warnings(flow.run(pair("*.h5")).summary))
    assert "'ana' opens 'u2d.h5' while it still has it open" in reopened
    assert "has opened 'u2d.h5' as last written, now on disk" in unread


@pytest.mark.parametrize("mode", ["memory", pytest.param("both", marks=pytest.mark.full)])
def test_a_file_that_is_deleted_or_copied_over_is_not_continued(flow, mode):
    flow.programs(
        sim="""
        import shutil

        def grow(mode):
            with h5py.File("état 1.h5", mode) as file:
                file[f"d{len(file)}"] = 1
                return len(file)

        assert (grow("a"), grow("a")) == (1, 2)
        failure(FileExistsError, grow, "x")
        for mode in "ax":
            os.remove("état 1.h5")
            failure(FileNotFoundError, grow, "r+")
            assert (grow(mode), grow("r+")) == (1, 2)
        h5py.File("template.hdf", "w").close()
        shutil.copy("template.hdf", "état 1.h5")
        assert (grow("r+"), grow("a")) == (1, 2)
        """,
        ana="assert len(h5py.File('état 1.h5')) == 2",
    )
    flow.run(pair("état *.h5", mode, reader="after: sim"))


@pytest.mark.full
def test_netcdf_reads_a_version_while_the_next_is_written(flow):
    flow.programs(
        sim="""
        import netCDF4
        for n in range(2):
            with netCDF4.Dataset("out.nc", "w") as file:
                file.n = n
                if n == 1:
                    mark("again")
                    until("read")
        """,
        ana="""
        import netCDF4
        until("again")
        assert netCDF4.Dataset("out.nc").n == 0
        mark("read")
        """,
    )
    flow.run(pair("out.nc", "both"))


@pytest.mark.full
def test_copies_write_the_same_name_in_their_own_folders(flow):
    flow.programs(
        sim="os.mkdir(f'run/{copy}'); write(f'run/{copy}/out.h5', copy)",
        ana="""
        assert read("run/1/out.h5") == 1 and stage.get("0/out.h5/g/u")[0] == 0
        """,
    )
    flow.run("""
        tasks:
          sim: {command: python sim.py, copies: 2, writes: [$HETSTAGE_RUN_DIR/$copy/out.h5]}
          ana: {command: python ana.py, reads: [$HETSTAGE_RUN_DIR/$copy/out.h5]}
        data:
          $HETSTAGE_RUN_DIR/$copy/out.h5: {hdf5: memory, datasets: {/g/*: both}}
        """)
    with h5py.File(flow.path / "run/1/out.h5") as file:
        assert file["g/u"][0] == 1
