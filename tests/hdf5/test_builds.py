"""C programs, serial and parallel, on several releases of HDF5."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from hdf5.builds import Build
from hdf5.programs import finish
from manual import ROOT

import hetstage as hs
from hetstage.hdf5 import _releases

pytestmark = pytest.mark.timeout(600)
HERE = Path(__file__).parent
VALUES = np.arange(50.0 * 400).reshape(50, 400)


def full(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


@pytest.fixture(scope="module", params=["2-mpich", *full("1.14-openmpi")])
def build(request):
    return Build(request.param)


def launcher(build, name, tmp_path_factory):
    program = build.compile(HERE / f"{name}.c", tmp_path_factory.mktemp("built") / name)
    return lambda ranks, *arguments: [*build.mpiexec(ranks), program, *arguments]


@pytest.fixture(scope="module")
def parallel(build, tmp_path_factory):
    return launcher(build, "parallel", tmp_path_factory)


@pytest.fixture(scope="module")
def grower(build, tmp_path_factory):
    return launcher(build, "grower", tmp_path_factory)


@pytest.mark.parametrize("name", ["2-mpich", *full("1.14-openmpi", "1.14.0")])
def test_the_connector_fits_the_release(site, name):
    build = Build(name)
    includes = [f"-I{ROOT}/csrc", f"-I{build.prefix}/include", "-DOMPI_SKIP_MPICXX"]
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", *includes, HERE / "abi.cpp"], check=True)
    assert site.run([build.compile(HERE / "serial.c", site.path / "serial")]) == ""
    assert site.stage.latest("leaky.h5") == 1
    assert [file.name for file in site.path.glob("*.h5")] == ["leaky.h5"]
    assert site.stage.get("leaky.h5/u", 1)[-2:].tolist() == [0, 6]


def test_three_writers_feed_two_readers_and_h5py(site, parallel):
    readers = site.start(parallel(2, "read", "p.h5", "references"))
    site.run(parallel(3, "write", "p.h5", "references"))
    finish(readers)
    site.run(parallel(2, "change", "p.h5"))
    site.run("""
        values = np.arange(50.0 * 400).reshape(50, 400)
        with h5py.File("p.h5") as f:
            assert np.array_equal(f["cyclic"], values) and f["last_rank"][()] == 2
            assert np.array_equal(f["slabs"], values + 1) and np.array_equal(f["later"], values + 2)
            assert np.array_equal(f["cut"], [*values[:10], *np.zeros((10, 400))])
            assert [f[to].name for to in f["references"]] == ["/slabs", "/cyclic", "/slabs"]
            assert f["references"].attrs["note"] == "one a rank"
            assert f["cut"].dims[1][0] == f["last_rank"]
    """)
    names = ["", "/cut", "/cyclic", "/last_rank", "/later", "/slabs"]
    assert site.stage.variables() == ["p.h5" + name for name in names]
    assert np.array_equal(site.stage.get("p.h5/slabs", 1), VALUES + 1)


@pytest.mark.parametrize(
    ("rule", "ending"), [("=both", "leak"), ("=file", "write"), (":/[cl]*=file", "write")]
)
def test_ranks_leave_an_ordinary_file(site, parallel, rule, ending):
    site.run(parallel(2, ending, "p.h5"), patterns=[f"p.h5{rule}"])
    assert site.stage.latest("p.h5") == 0
    with h5py.File(site.path / "p.h5") as f:
        assert np.array_equal(f["cyclic"], VALUES) and f["last_rank"][()] == 1


@pytest.mark.parametrize(("writers", "format"), [(2, "earliest"), (1, "latest")])
def test_ranks_without_the_connector_extend_the_file_that_is_left(site, grower, writers, format):
    site.run(grower(writers, "g.h5", format), patterns=["g.h5=both"])
    subprocess.run(grower(2, "g.h5"), cwd=site.path, check=True)
    with h5py.File(site.path / "g.h5") as f:
        assert sorted(f) == ["bounded", "empty", "noted", "plain"]
        for name, dataset in f.items():
            expected = [0 if name == "empty" else 1, 2, 3, 4, 5]
            assert np.array_equal(dataset, np.repeat(expected, 100).reshape(5, 100)), name


def test_hdf5s_own_tools_read_and_write_staged_files(site):
    tools = Build("2-mpich").prefix / "bin"
    site.run("""
        with h5py.File("made.h5", "w") as f:
            f["mesh/u"] = np.arange(50.0 * 400).reshape(50, 400)
            f["reference"] = f["mesh/u"].ref
    """)
    site.run([tools / "h5repack", "made.h5", "again.h5"])
    site.run([tools / "h5repack", "-f", "GZIP=1", "again.h5", "packed.hdf"])
    assert "19999" in site.run([tools / "h5dump", "-d", "/mesh/u", "-s", "49,399", "again.h5"])
    assert "again.h5/mesh/u" in site.stage.variables()
    with h5py.File(site.path / "packed.hdf") as f:
        assert np.array_equal(f[f["reference"][()]], VALUES)


def test_a_writer_that_exits_with_an_error_leaves_what_it_has_flushed(site, parallel):
    # Which status mpiexec gives depends on whether it first sees the exit or the lost connection.
    assert site.start(parallel(1, "fail", "p.h5")).wait() != 0
    site.run("""
        with h5py.File("p.h5") as f:
            assert list(f) == ["slabs"] and f["slabs"][-1, -1] == 50 * 400 - 1
    """)


@pytest.mark.full
def test_an_old_release_is_named(site):
    source = site.path / "old.c"
    source.write_text("int H5open(void);\nint main(void) { return H5open() < 0; }\n")
    program = Build("1.12").compile(source, site.path / "old")
    process = site.start([program])
    assert "is too old. Use 1.14" in finish(process, process.wait())
    command = [sys.executable, "-m", "hetstage", "exec", "--hdf5", "*.h5", program]
    assert "uses HDF5 1.12" in site.run(command, status=2)
    assert process.returncode != 0


@pytest.mark.full
def test_a_release_that_loads_no_connector_is_named_however_it_is_started(site, capsys):
    source = site.path / "old.c"
    source.write_text("int H5open(void);\nint main(void) { return H5open() < 0; }\n")
    (site.path / "h5py").mkdir()
    (site.path / "h5py" / "__init__.py").touch()
    program = Build("1.10").compile(source, site.path / "h5py" / "defs.so")
    script = site.path / "script"
    script.write_text(f"#!{sys.executable}\n")
    script.chmod(0o755)
    hetstage = Path(sys.executable).with_name("hetstage")
    command = [hetstage, "exec", "--hdf5", "*.h5", "--"]
    assert "uses HDF5 1.10" in site.run([*command, "mpiexec", "-n", "2", program], status=2)
    assert "too old for its files" in site.run([*command, "sh", "-c", program], status=1)
    assert site.run([*command, "sh", "-c", f"env -u HDF5_VOL_CONNECTOR '{program}'"]) == ""
    # netCDF4 has an HDF5 of its own, which may be all that the script uses.
    environment = os.environ | {"PYTHONPATH": str(site.path)}
    _releases.check_programs([str(script)], environment)
    assert "defs.so uses HDF5 1.10" in capsys.readouterr().err
    (site.path / "netCDF4.py").touch()
    with pytest.raises(hs.WorkflowError, match=r"defs.so uses HDF5 1.10"):
        _releases.check_programs([sys.executable], environment)


def test_a_fifth_library_in_one_process_is_named(site):
    program = """
        import ctypes, shutil
        loaded = [line.split()[-1] for line in open("/proc/self/maps") if "libhdf5-" in line]
        copies = [ctypes.CDLL(shutil.copy(loaded[0], f"./copy{n}.so")) for n in range(2, 6)]
        assert [copy.H5open() for copy in copies] == [0, 0, 0, -1]
        h5py.File("first.h5", "w")["x"] = np.arange(9999)
    """
    assert "copy5.so: the process has loaded 4 others" in site.run(program)
    assert np.array_equal(site.stage.get("first.h5/x"), np.arange(9999))
