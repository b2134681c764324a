"""Files that pass between programs which know nothing of hetstage."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
from hdf5.programs import finish
from stage.harness import until

import hetstage as hs

FIELD = np.arange(60_000.0).reshape(20, 30, 100)
MAKE_FIELD = "field = np.arange(60_000.0).reshape(20, 30, 100)\n"

WRITE_MODEL = (
    MAKE_FIELD
    + """
with h5py.File("model.h5", "w") as f:
    u = f.create_dataset("mesh/u", data=field, chunks=(5, 30, 10), compression="gzip")
    u.attrs["units"] = "m/s"
    f["x"] = np.arange(100.0)
    f["x"].make_scale("x")
    u.dims[2].attach_scale(f["x"])
    f["linked_later"] = field.astype(">i4")
    f["soft"], f["hard"] = h5py.SoftLink("/mesh/u"), u
    f["type"] = np.dtype([("id", "i8"), ("at", "f4", (3,))])
    f.create_dataset("records", (9000,), f["type"])["id"] = np.arange(9000)
    f["names"] = [f"name {n}" for n in range(9000)]
    f["ref"], f["region"] = u.ref, u.regionref[3, 4, :5]
    f.create_dataset("sparse", (10**6, 10**6), "i1", chunks=(10, 10), fillvalue=-1)[5, 7:9] = 1
    assert (f.filename, f.driver) == ("model.h5", "sec2")
"""
)
CHECK_MODEL = (
    MAKE_FIELD
    + """
with h5py.File("model.h5") as f:
    u = f["mesh/u"]
    assert np.array_equal(u, field) and np.array_equal(f["linked_later"], field)
    assert (u.attrs["units"], u.compression, u.chunks) == ("m/s", "gzip", (5, 30, 10))
    assert np.array_equal(u.dims[2][0], np.arange(100))
    assert np.array_equal(f["soft"][::3, 2, [1, 5, 70]], field[::3, 2, [1, 5, 70]])
    assert f["hard"] == u == f[f["ref"][()]]
    assert np.array_equal(u[f["region"][()]].ravel(), field[3, 4, :5])
    assert f["records"][8999]["id"] == 8999 and not f["records"]["at"].any()
    assert f["names"].asstr()[8999] == "name 8999"
    assert f["sparse"][5, 6:10].tolist() == [-1, 1, 1, -1]
"""
)


def test_the_data_model_passes_through_memory(site):
    site.run(WRITE_MODEL + "h5py.File('other.hdf', 'w')['u'] = field")
    site.run(CHECK_MODEL + "assert np.array_equal(h5py.File('other.hdf')['u'], field)")
    assert sorted(file.name for file in site.path.iterdir()) == ["model.h5", "other.hdf"]
    assert (site.path / "model.h5").stat().st_size < 1000
    with pytest.raises(OSError, match="bad superblock"):
        h5py.File(site.path / "model.h5")
    with h5py.File(site.path / "other.hdf") as ordinary:
        assert np.array_equal(ordinary["u"], FIELD)

    got = site.stage.get("model.h5/linked_later", box=np.s_[2:9, :, ::7], layout="F")
    assert got.dtype == ">i4" and np.array_equal(got, FIELD[2:9, :, ::7])
    assert np.array_equal(site.stage.get("model.h5/records", field="id"), np.arange(9000))
    with pytest.raises(hs.MissingData):
        site.stage.get("model.h5/sparse", box=np.s_[5, 6:10])


@pytest.mark.parametrize("mode", ["both", "file"])
def test_an_ordinary_file_is_left(site, mode, monkeypatch):
    patterns = [f"model.h5={mode}"]
    reader = site.start("print(flush=True)\n" + CHECK_MODEL, patterns=patterns)
    reader.stdout.readline()
    site.run(WRITE_MODEL, patterns=patterns)
    finish(reader)
    assert ("model.h5/records" in site.stage.variables()) == (mode == "both")
    monkeypatch.chdir(site.path)
    exec(CHECK_MODEL, {"h5py": h5py, "np": np})
    with h5py.File("model.h5", "r+") as changed:
        changed["records"][0] = (-5, 0)
    site.run("assert h5py.File('model.h5')['records'][0]['id'] == -5", patterns=patterns)


def test_a_reader_waits_for_the_last_object_to_be_closed(site):
    writer = site.start("""
        f = h5py.h5f.create(b"late.h5")
        u = h5py.Group(f).create_dataset("u", (10**5,), "f4")
        f._close()
        print(flush=True)
        input()
        u[:] = 3
        assert not glob.glob("*.h5")
        u.id._close()
        assert glob.glob("*.h5") == ["late.h5"]
    """)
    assert writer.stdout.readline() == "\n"
    reader = site.start("print(flush=True); assert (h5py.File('late.h5')['u'][:] == 3).all()")
    reader.stdout.readline()
    site.run(
        """
        with raises(OSError, match="time ran out while waiting for 'python.* to close"):
            h5py.File("late.h5")
        with raises(OSError, match="time ran out while waiting for a program to write '/.*never"):
            h5py.File("never.h5")
        with raises(OSError, match="is writing it"):
            h5py.File("late.h5", "w")
        """,
        wait=0.05,
    )
    print(file=writer.stdin)
    finish(writer)
    finish(reader)


def test_a_writer_that_dies_is_named_and_its_file_can_be_written_anew(site):
    writer = site.start("""
        f = h5py.File("torn.h5", "w")
        f.create_dataset("half", data=np.ones(10**5))
        print(flush=True)
        input()
    """)
    writer.stdout.readline()
    reader = site.start(f"""
        print(flush=True)
        with raises(OSError, match="its writer, 'python.*process {writer.pid} on .*closing"):
            h5py.File("torn.h5")
        h5py.File("torn.h5", "w").close()
        assert list(h5py.File("torn.h5")) == []
    """)
    reader.stdout.readline()
    writer.kill()
    finish(reader)
    assert site.stage.variables() == ["torn.h5"]


def test_ctrl_c_ends_a_wait(site):
    reader = site.start("""
        import signal
        signal.signal(signal.SIGINT, lambda *_: None)
        print(flush=True)
        with raises(OSError, match="interrupted while waiting"):
            h5py.File("never.h5")
        os._exit(0)
    """)
    reader.stdout.readline()
    while reader.poll() is None:
        reader.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            reader.wait(0.1)
    finish(reader)


def test_a_name_that_is_written_again_frees_the_version_before_once_that_is_closed(site):
    site.run("""
        def write(value):
            with h5py.File("again.h5", "w") as f:
                f.create_dataset("u", data=np.full(10**5, value))
        write(1)
        first = h5py.File("again.h5")
        other = "import h5py; h5py.File('again.h5', 'w').close()"
        os.spawnl(os.P_WAIT, sys.executable, sys.executable, "-c", other)
        assert (first["u"][:] == 1).all()
        first.close()
        write(3)
        for row in range(5):
            with h5py.File("log.h5", "a") as f:
                log = f.require_dataset("t", (row, 50), "i8", maxshape=(None, 50))
                log.resize(row + 1, 0)
                log[row] = row
        write_protected = h5py.File("log.h5")
        with raises(OSError):
            write_protected["t"][0] = 9
    """)
    assert site.stage.latest("again.h5") == site.stage.latest("again.h5/u") == 2
    assert (site.stage.get("again.h5/u", 2) == 3).all()
    assert site.stage.get("log.h5/t")[:, 0].tolist() == [0, 1, 2, 3, 4]
    until(lambda: site.stage.stats()["resident_bytes"] < 1.2 * 8 * 10**5)


def test_links_and_copies_reach_staged_data(site):
    site.run(
        MAKE_FIELD
        + """
for n in range(2):
    with h5py.File(f"part{n}.h5", "w") as f:
        f.create_dataset("g/u", data=field + n)
for name in ("all.h5", "all.hdf"):
    with h5py.File(name, "w") as f:
        f["far"] = h5py.ExternalLink("part1.h5", "/g")
        h5py.File("part0.h5").copy("g", f)
    with h5py.File(name) as f:
        assert np.array_equal(f["g/u"], field)
assert np.array_equal(h5py.File("all.h5")["far/u"], field + 1)
with raises(KeyError):
    h5py.File("all.hdf")["far/u"]
with raises(Exception, match="has no chunks"):
    h5py.File("part0.h5")["g/u"].id.get_num_chunks()
assert np.array_equal(h5py.File("part0.h5", driver="core")["g/u"], field)
os.rename("part0.h5", "moved.h5")
assert np.array_equal(h5py.File("moved.h5")["g/u"], field)
"""
    )


def test_variables_open_as_a_file(site):
    records = np.zeros(4, [("flag", "?"), ("z", "c8"), ("v", "f2", (2,)), ("name", "S3")])
    records[2] = (True, 1 + 2j, (3, 4), b"abc")
    site.stage.put("in.h5/particles", records)
    site.stage.put("in.h5/grid/u", FIELD * 0, 6)
    for half in (np.s_[:10], np.s_[10:]):
        site.stage.put(
            "in.h5/grid/u", np.asfortranarray(FIELD[half]), 7, box=half, shape=FIELD.shape
        )
    site.run(
        MAKE_FIELD
        + f"""
with h5py.File("in.h5") as f:
    assert np.array_equal(f["grid/u"][5:15, ::2], field[5:15, ::2])
    assert f["grid/u"].attrs["step"] == 7
    assert f["particles"].dtype == {records.dtype.descr}
    assert f["particles"][:].tobytes() == {records.tobytes()}
"""
    )


def test_netcdf_and_h5py_share_files_in_one_process_and_between_two(site):
    write = """
import netCDF4
with netCDF4.Dataset("climate.nc", "w") as f:
    for name, size in (("time", None), ("y", 30), ("x", 100)):
        f.createDimension(name, size)
    t = f.createVariable("t", "f8", ("time", "y", "x"), zlib=True)
    t.units = "K"
    for step in range(20):
        t[step] = field[step]
assert np.array_equal(h5py.File("climate.nc")["t"], field)
"""
    read = """
import xarray
with xarray.open_dataset("climate.nc", engine="netcdf4") as data:
    assert data.t.units == "K" and np.array_equal(data.t, field)
    (2 * data).to_netcdf("twice.nc", engine="netcdf4")
"""
    for program in (write, read):
        site.run(MAKE_FIELD + program, patterns=["*.nc"])
    assert np.array_equal(site.stage.get("climate.nc/t"), FIELD)
    assert np.array_equal(site.stage.get("twice.nc/t"), 2 * FIELD)


def test_a_close_that_loses_the_file_fails_the_program(site):
    output = site.run(
        """
        os.mkdir("gone")
        with h5py.File("gone/a.h5", "w"):
            os.rmdir("gone")
        """,
        status=1,
    )
    assert "'gone/a.h5' is lost" in output


def hetstage_exec(site, *arguments, status=0):
    command = [sys.executable, "-m", "hetstage", "exec", *arguments]
    done = subprocess.run(command, cwd=site.path, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_exec_becomes_the_program(site):
    program = "import h5py, sys\nwith h5py.File('a b.h5', 'w') as f: f['u'] = [1, 2]\n"
    program += "print(sys.argv); exit(7)"
    options = ["--service", site.address, "--hdf5", "./a*.h5", "--hdf5-threshold", "0"]
    output = hetstage_exec(site, *options, sys.executable, "-c", program, "--help", status=7)
    assert output == "['-c', '--help']\n"
    assert site.stage.get("a b.h5/u").tolist() == [1, 2]


def test_exec_refuses_before_the_program_starts(site):
    assert "is no mode" in hetstage_exec(site, "--hdf5", "a=disk", "--", "true", status=2)
    assert "--service DIR" in hetstage_exec(site, "--hdf5", "a", "--", "true", status=2)
    options = ["--service", site.address, "--hdf5", "a", "--"]
    assert "cannot run nonesuch" in hetstage_exec(site, *options, "nonesuch", status=1)


def test_a_missing_connector_is_an_error_before_the_program_starts(site):
    (package := site.path / "hetstage").mkdir()  # `python -m` looks here first.
    for part in Path(hs.__file__).parent.iterdir():
        if part.name != "lib":
            (package / part.name).symlink_to(part)
    options = ["--service", site.address, "--hdf5", "*.h5", "--"]
    output = hetstage_exec(site, *options, "touch", "started", status=1)
    assert "Reinstall hetstage" in output and not (site.path / "started").exists()


def test_an_older_file_that_is_moved_over_a_staged_name_is_read(site):
    site.run("""
        for name, value in [("old.hdf", 1), ("moved.h5", 2)]:
            with h5py.File(name, "w") as f:
                f["u"] = np.full(10_000, value)
        os.utime("old.hdf", (0, 0))
        os.replace("old.hdf", "moved.h5")
        with h5py.File("moved.h5") as f:
            assert f["u"][0] == 1
    """)


def test_the_longest_name_and_the_most_dimensions(site):
    site.run("""
        with raises(OSError, match="at most 220"):
            h5py.File("x" * 218 + ".h5", "w")
        with h5py.File(name := "x" * 217 + ".h5", "w") as f:
            for ndim in 16, 17, 32:
                data = np.full((1,) * (ndim - 1) + (9000,), ndim)
                f.create_dataset(f"{'y' * 300}{ndim}", data=data)
        with h5py.File(name) as f:
            assert [each[...].mean() for each in f.values()] == [16, 17, 32]
    """)


def test_an_ordinary_file_is_read_with_strides_as_without_the_connector(site):
    with h5py.File(site.path / "plain.hdf", "w") as f:
        f["whole"] = FIELD
        f.create_dataset("chunked", data=FIELD, chunks=(3, 7, 11), compression="gzip")
    program = """
with h5py.File("plain.hdf") as f, h5py.File("beside.h5", "w"):
    for dataset in f.values():
        assert np.array_equal(dataset[1::3, ::7, 5:90:4], field[1::3, ::7, 5:90:4])
        blocks = h5py.MultiBlockSlice(start=1, stride=10, block=2)
        assert np.array_equal(dataset[0, 0, blocks], field[0, 0].reshape(10, 10)[:, 1:3].ravel())
"""
    site.run(MAKE_FIELD + program)
    assert site.stage.variables() == ["beside.h5"]


@pytest.mark.parametrize("name", ["HDF5_PLUGIN_PATH", "LD_PRELOAD"])
def test_a_program_may_replace_a_variable_that_leads_to_the_connector(site, name):
    program = """
import h5py
h5py.File("a.h5", "a").close()
print([h5py.h5pl.get(n).decode() for n in range(h5py.h5pl.size())])
"""
    filters = "filters" if name == "HDF5_PLUGIN_PATH" else ""
    output = site.run(["env", f"{name}={filters}", sys.executable, "-c", program])
    assert site.stage.variables() == ["a.h5"]
    assert "hetstage/lib" not in output and filters in output


def test_netcdf_keeps_the_filters_of_its_wheel(site, monkeypatch):
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)
    program = """
import netCDF4
for name in ("staged.h5", "ordinary.nc"):
    with netCDF4.Dataset(name, "w") as f:
        f.createDimension("x", field.size)
        f.createVariable("u", "f8", ("x",), compression="zstd")[:] = field.ravel()
    with netCDF4.Dataset(name) as f:
        assert f["u"].filters()["zstd"] and np.array_equal(f["u"], field.ravel())
"""
    assert "HDF5-DIAG" not in site.run(MAKE_FIELD + program)
    assert site.stage.variables() == ["staged.h5", "staged.h5/u"]
