"""C and Fortran programs, and the ABIs."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from storage.windows import mpis
from storage.windows.mpis import HERE, full

from hetstage.programs import preload
from hetstage.programs.program import base_environment

pytestmark = pytest.mark.timeout(600)

CSRC = HERE.parents[2] / "csrc"
ABIS = {"mpich": "MPICH", "openmpi4": "Open MPI", "standard": "the standard ABI of MPI 5"}
ABIS |= {"openmpi5": "Open MPI", "mpich4": "MPICH"}
EVERY = ["mpich", "openmpi4", "standard", *full("openmpi5", "mpich4")]
IN_FOLDER = ["--windows-dir", "kept here"]


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    path = tmp_path_factory.mktemp("finder") / "mpi.o"
    sources = [CSRC / "mpi" / name for name in ("loaded.cpp", "library.cpp")]
    subprocess.run(
        ["c++", "-std=c++20", "-fPIC", f"-I{CSRC}", "-r", *sources, "-o", path], check=True
    )
    return path


@pytest.mark.parametrize("name", EVERY)
def test_the_constants_are_those_of_the_header(name, finder, tmp_path):
    flags = ["-std=c++20", f"-I{CSRC}", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", "-lstdc++"]
    program = mpis.find(name).compile(HERE / "abi.cpp", tmp_path / "abi", finder, *flags)
    assert subprocess.check_output(program, text=True) == ABIS[name] + "\n"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", EVERY)
def test_a_folder_keeps_the_windows_of_a_program_without_hints(name, tmp_path):
    mpi = mpis.find(name)
    program = mpi.compile(HERE / "plain.c", tmp_path / "plain")
    assert mpi.run(2, [program, "5"], tmp_path, IN_FOLDER).stdout == "1 1 1\n"
    again = mpi.run(2, [program, "5"], tmp_path, IN_FOLDER)
    assert again.stdout == "2 2 2\n"
    assert "own memory stays in memory" in again.stderr
    kept = contents(tmp_path / "kept here")
    assert kept.pop("job") == b"hetstage-windows 1\nranks 2\n"
    part = np.array([0, 2, 0, 0, 0]).tobytes()
    parts = {f"{kind}-0.rank-{rank}": part for kind in ("window", "memory") for rank in (0, 1)}
    assert kept == parts | {"window-1.rank-0": 2 * part}


@pytest.mark.parametrize("name", ["mpich", *full("openmpi4")])
def test_a_folder_of_another_run_is_refused_and_kept(name, tmp_path):
    mpi = mpis.find(name)
    program = mpi.compile(HERE / "plain.c", tmp_path / "plain")
    mpi.run(2, [program, "5"], tmp_path, IN_FOLDER)
    before = contents(tmp_path / "kept here")
    for ranks, words, cause in (
        (1, "5", "from a run with 2 ranks, and this one has 1"),
        (2, "4", "has 40 bytes, not the 32 that are needed"),
        (2, "6", "has 40 bytes, not the 48 that are needed"),
        (2, "5", "is missing or empty, but other ranks have theirs"),
    ):
        if "missing" in cause:
            if not os.listxattr(lost := tmp_path / "kept here/window-0.rank-1"):
                break
            lost.unlink()
            del before[lost.name]
        # Not through mpiexec, which may drop the last output of a job that aborts.
        command = ["sh", "-c", 'exec "$@" 2>>errors', "sh", program, words]
        mpi.run(ranks, command, tmp_path, IN_FOLDER, status=1)
        assert cause in (tmp_path / "errors").read_text()
        assert contents(tmp_path / "kept here") == before


@pytest.mark.parametrize("binding", [77, 90, 2008])
@pytest.mark.parametrize("name", ["openmpi4", *full("mpich4", "openmpi5")])
def test_fortran(name, binding, tmp_path):
    mpi = mpis.find(name)
    flags = [f"-DBINDING={binding}", "-fallow-argument-mismatch", "-w"]
    program = mpi.compile(HERE / "calls.F90", tmp_path / "calls", *flags)
    np.full(10, 5, "i4").tofile(tmp_path / "window.0")
    mpi.run(2, [program], tmp_path)
    assert np.fromfile(tmp_path / "window.0", "i4").tolist() == [5, 5, 5, 7, *[5] * 6]
    assert np.fromfile(tmp_path / "window.1", "i4").tolist() == [0, 0, 0, 1, *[0] * 6]
    assert np.fromfile(tmp_path / "shared", "i4").tolist() == [*[0] * 9, 2, *[0] * 9, 1]
    assert np.fromfile(tmp_path / "memory.0", "i4").tolist() == [1] * 10
    assert not (tmp_path / "memory.1").exists()


def hetstage_exec(*arguments, cwd):
    command = [mpis.BIN / "hetstage", "exec", *arguments]
    return subprocess.run(command, cwd=cwd, env=base_environment(), capture_output=True, text=True)


def test_other_programs_are_left_alone(tmp_path):
    done = hetstage_exec(*IN_FOLDER, "--", "sh", "-c", "ls; exit 3", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (3, "", "")
    needed = subprocess.check_output(["ldd", preload.library("windows")], text=True)
    assert "libmpi" not in needed and "libstdc++" not in needed


def test_an_mpi_that_cannot_be_served_is_refused(tmp_path):
    (tmp_path / "mpi.c").write_text(
        "int PMPI_Initialized(int* flag) { return !(*flag = 1); }\n"
        "int MPI_Win_allocate() { return 0; } int PMPI_Win_allocate() { return 0; }\n"
    )
    (tmp_path / "main.c").write_text("int MPI_Win_allocate(); int main() { MPI_Win_allocate(); }")
    build = "cc -shared -fPIC mpi.c -o libmpi_odd.so && cc main.c mpi.c -o static"
    build += " && cc main.c -L. -lmpi_odd -Wl,-rpath,'$ORIGIN' -o unknown"
    subprocess.run(build, shell=True, cwd=tmp_path, check=True)
    for program, words in (("static", "linked statically"), ("unknown", "does not know")):
        done = hetstage_exec("--windows", "--", "env", f"./{program}", cwd=tmp_path)
        assert done.returncode > 0 and words in " ".join(done.stderr.split())


def test_the_library_joins_what_is_preloaded_once(monkeypatch, tmp_path):
    ours = str(preload.library("windows"))
    env = preload.preloading("windows", {"LD_PRELOAD": "libm.so.6"})
    assert env == preload.preloading("windows", env) == {"LD_PRELOAD": f"libm.so.6:{ours}"}
    (folder := tmp_path / "with space").mkdir()
    copy = folder / "libhetstage_windows.so"
    shutil.copy(ours, copy)
    monkeypatch.setattr(preload, "library", lambda name: copy)
    env = os.environ | preload.preloading("windows", {})
    assert str(copy) in subprocess.check_output(["cat", "/proc/self/maps"], env=env, text=True)
