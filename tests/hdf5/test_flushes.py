"""One file that stays open, and is appended to and flushed."""

import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest
from hdf5 import flushed_sample
from hdf5.builds import Build
from hdf5.programs import Site, finish
from persistent.services import Service

import hetstage as hs

APPEND = """
def growing(file, name="u", **options):
    return file.create_dataset(name, (0, 100), "f8", maxshape=(None, 100), **options)

def append(dataset, value):
    dataset.resize(len(dataset) + 1, 0)
    dataset[-1] = value

def pause():
    print(flush=True)
    input()
"""
MODES = ["memory", "both", pytest.param("file", marks=pytest.mark.full)]


def program(source):
    return APPEND + textwrap.dedent(source)


def reach_pause(process):
    line = process.stdout.readline()
    assert line == "\n", line + process.communicate()[0]


def go_on(process):
    print(file=process.stdin, flush=True)


def advance(process):
    go_on(process)
    reach_pause(process)


@pytest.mark.parametrize("mode", MODES)
def test_what_was_flushed_survives_a_kill_and_a_restart_goes_on(site, mode):
    source = program("""
        file = h5py.File("a.h5", "a")
        u = file["u"] if "u" in file else growing(file, compression="gzip")
        for _ in range(4):
            append(u, len(u))
            file[f"step{len(u)}/v"] = np.full(9000, len(u))
            file.attrs["rows"] = len(u)
            file.flush()
        append(u, -1)
        os.kill(os.getpid(), 9)
    """)
    check = """
with h5py.File(PATH) as file:
    assert file["u"][:, 7].tolist() == list(range(8)) and file.attrs["rows"] == 8
    assert [file[f"step{n}/v"][-1] for n in range(1, 9)] == list(range(1, 9))
"""
    for _ in range(2):
        site.run(source, status=-signal.SIGKILL, patterns=[f"*.h5={mode}"])
    site.run(check.replace("PATH", "'a.h5'"), patterns=[f"*.h5={mode}"])
    if mode != "memory":
        exec(check, {"h5py": h5py, "PATH": site.path / "a.h5"})


@pytest.mark.parametrize("mode", MODES)
def test_a_swmr_reader_follows_the_flushes(site, mode):
    writer = site.start(
        program("""
        with h5py.File("a.h5", "w", libver="latest") as file:
            u, t = growing(file), growing(file, "t")
            state = file.create_dataset("state", data=np.zeros(9000))
            file.swmr_mode = True
            for n in range(1, 4):
                pause()
                t.resize(n, 0)
                append(u, n)
                u.flush()
                pause()
                t[-1] = state[:] = n
                file.flush()
            pause()
            append(u, 4)
        """),
        patterns=[f"*.h5={mode}"],
    )
    reach_pause(writer)
    reader = site.start(
        program("""
        with h5py.File("a.h5", swmr=True) as file:
            u, t, state = file["u"], file["t"], file["state"]
            for n in range(1, 4):
                pause()
                u.refresh(), t.refresh()
                assert u[:, 0].tolist() == list(range(1, n + 1)) and len(t) == n - 1
                pause()
                assert set(state[:]) <= {n - 1, n}
                t.refresh(), state.refresh()
                assert t[-1, 0] == state[-1] == n
            pause()
            u.refresh()
            assert u[:, 0].tolist() == [1, 2, 3, 4]
        """),
        patterns=[f"*.h5={mode}"],
    )
    reach_pause(reader)
    for _ in range(6):
        advance(writer)
        advance(reader)
    go_on(writer)
    finish(writer)
    go_on(reader)
    finish(reader)


@pytest.mark.parametrize("mode", ["memory", pytest.param("both", marks=pytest.mark.full)])
def test_a_swmr_reader_follows_a_writer_that_restarts_and_reopens(site, mode):
    patterns = [f"*.h5={mode}"]
    first = program("""
        file = h5py.File("a.h5", "w", libver="latest")
        u = growing(file)
        file.swmr_mode = True
        append(u, 1)
        file.flush()
        os._exit(3)
    """)
    site.run(first, status=3, patterns=patterns)
    source = program("""
        with h5py.File("a.h5", swmr=True) as file:
            u = file["u"]
            for rows in [1, 2, 2, 5, 5]:
                pause()
                u.refresh()
                assert u[:, 0].tolist() == list(range(1, rows + 1))
    """)
    reader = site.start(source, patterns=patterns)
    reach_pause(reader)
    source = program("""
        with h5py.File("a.h5", "r+", libver="latest") as file:
            pause()
            u = file["u"]
            file.swmr_mode = True
            append(u, 2)
            file.flush()
            pause()
        pause()
        for row in [3, 4, 5]:
            with h5py.File("a.h5", "r+") as file:
                append(file["u"], row)
        pause()
        with h5py.File("a.h5", "w") as file:
            append(growing(file), 9)
    """)
    writer = site.start(source, patterns=patterns)
    reach_pause(writer)
    for _ in range(3):
        advance(reader)
        advance(writer)
    advance(reader)
    for process in (writer, reader):
        go_on(process)
        finish(process)


def test_datasets_that_are_flushed_one_by_one_reach_the_disk(site):
    source = program("""
        file = h5py.File("a.h5", "w", libver="latest")
        datasets = growing(file), growing(file, "t")
        file.swmr_mode = True
        for n in range(1, 6):
            for dataset in datasets:
                append(dataset, n)
            for dataset in datasets:
                dataset.flush()
        os.kill(os.getpid(), 9)
    """)
    site.run(source, status=-signal.SIGKILL, patterns=["*.h5=both"])
    with h5py.File(site.path / "a.h5") as file:
        assert file["u"][:, 0].tolist() == file["t"][:, 0].tolist() == [1, 2, 3, 4, 5]
    site.run("""
        with h5py.File("a.h5") as file:
            assert file["u"][:, 0].tolist() == file["t"][:, 0].tolist() == [1, 2, 3, 4, 5]
    """)


def test_steps_follow_the_flushes(site):
    writer = site.start(
        program("""
        with h5py.File("a.h5", "w") as file:
            u, state = growing(file), file.create_dataset("state", data=np.zeros(9000))
            for n in range(4):
                append(u, n)
                state[: 9000 if n % 2 else 10] = n
                file.flush()
                pause()
            append(u, 4)
            state[:] = 4
        """)
    )
    stage, seen = site.stage, []
    for step in stage.steps(["a.h5/u", "a.h5/state"]):
        if step < 4:  # A step stays as it is while its writer goes on.
            reach_pause(writer) if step == 0 else None
            advance(writer) if step < 3 else go_on(writer)
        assert stage.info("a.h5/u", step).shape == (step + 1, 100)
        assert stage.get("a.h5/u", step)[:, 0].tolist() == list(range(step + 1))
        seen.append((step, *stage.get("a.h5/state", step)[[0, -1]]))
    finish(writer)
    assert seen == [(0, 0, 0), (1, 1, 1), (2, 2, 1), (3, 3, 3), (4, 4, 4)]
    with hs.connect(site.address) as other:
        assert len(other.get("a.h5/u", 0)) == 5


@pytest.mark.parametrize("mode", ["memory", pytest.param("both", marks=pytest.mark.full)])
def test_a_flush_writes_no_more_as_the_file_grows(site, mode):
    """Counts the bytes that go to the service and to the disk."""
    output = site.run(
        program("""
        import hetstage
        def moved(stage):
            put = sum(one["bytes_put"] for one in stage._client.inspect()["variables"])
            return put + int(open("/proc/self/io").read().split()[3])
        with h5py.File("a.h5", "w", libver="latest") as file, hetstage.connect() as stage:
            u = growing(file, chunks=(1, 100))
            state = file.create_dataset("state", data=np.ones(9000))
            for n in range(450):
                if n % 150 == 0:
                    print(moved(stage))
                append(u, n)
                state[n] = n
                file[f"step{n}"] = np.arange(10)
                file.flush()
            print(moved(stage))
        """),
        patterns=[f"*.h5={mode}"],
    )
    first, _, last = np.diff([int(line) for line in output.split()])
    assert last < 2 * first
    site.run("""
        with h5py.File("a.h5") as file:
            assert file["u"][:, 0].tolist() == file["state"][:450].tolist() == list(range(450))
    """)
    assert [name for name in site.stage.variables() if "/./" in name] == []


def test_netcdfs_own_flushes_write_its_elements_to_disk_once(site):
    source = """
        import netCDF4
        with netCDF4.Dataset("a.nc", "w") as file:
            file.createDimension("x", 1 << 20)
            file.createVariable("u", "f8", ("x",))[:] = 1
        print(open("/proc/self/io").read().split()[3])
    """
    assert int(site.run(source, patterns=["*.nc=both"])) < 12 << 20
    with h5py.File(site.path / "a.nc") as file:
        assert file["u"][:].sum() == 1 << 20


def test_overwritten_flushes_are_freed(site):
    writer = site.start(
        program("""
        with h5py.File("a.h5", "w") as file:
            state = file.create_dataset("state", (1 << 17,), "f8")
            for n in range(30):
                state[:] = n
                file.flush()
            pause()
        """)
    )
    reach_pause(writer)
    assert site.stage.stats()["resident_bytes"] < 3 << 20
    go_on(writer)
    finish(writer)
    assert site.stage.get("a.h5/state")[0] == 29


def test_a_dataset_that_gets_its_name_later_is_not_copied(site):
    site.run("""
        with h5py.File("a.h5", "w") as file:
            file["a"], file["b"] = np.full(1 << 17, 1.0), np.full(1 << 17, 2.0)
            file.create_dataset("c", data=np.full(1 << 17, 3.0))
            file.move("c", "d")
            file.move("b", "c")
    """)
    assert [site.stage.get(f"a.h5/{name}")[0] for name in "acd"] == [1, 2, 3]
    put = sum(one["bytes_put"] for one in site.stage._client.inspect()["variables"])
    assert put < 3.1 * 2**20


@pytest.mark.parametrize("mode", MODES)
def test_an_open_file_that_is_renamed_leaves_its_name_to_another(site, mode):
    source = """
        with h5py.File("a.h5", "w") as first:
            first["u"] = [1]
            first.flush()
            os.rename("a.h5", "b.h5")
            with h5py.File("a.h5", "a") as second:
                second["u"] = [2]
            first["v"] = [3]
        assert dict(h5py.File("a.h5")).keys() == {"u"} and h5py.File("a.h5")["u"][0] == 2
        assert [dataset[0] for dataset in h5py.File("b.h5").values()] == [1, 3]
    """
    site.run(source, patterns=[f"*.h5={mode}"], threshold=0)


def test_a_copy_of_an_earlier_state_is_refused(site):
    site.run("""
        import shutil
        with h5py.File("a.h5", "w") as file:
            file["u"] = [1]
            file.flush()
            shutil.copy("a.h5", "b.h5")
            file["u"][0] = 2
        raises(OSError, h5py.File, "b.h5").match("a copy of a file that was open")
    """)


def test_files_that_are_read_ahead_give_their_own_data(site):
    site.run("""
        for turn in range(2):
            for n in range(4):
                with h5py.File(f"{n}.h5", "w") as file:
                    for name in range(3):
                        first = 100 * turn + 10 * n + name
                        file[str(name)] = first + np.arange(9000.0).reshape(90, 100)
            for n in range(4):
                with h5py.File(f"{n}.h5") as file:
                    assert file["1"][0, 1] == 100 * turn + 10 * n + 2
                    for name in "0120":
                        wide = np.zeros((90, 200))
                        file[name].read_direct(wide, dest_sel=np.s_[:, ::2])
                        assert np.ptp(wide[:, ::2].ravel() - np.arange(9000)) == 0
                        assert wide[0, 0] == 100 * turn + 10 * n + int(name)
                os.remove(f"{n}.h5")
    """)


@pytest.mark.parametrize(
    "sample", sorted(Path(__file__).with_name("samples").iterdir()), ids=lambda file: file.name
)
def test_a_stored_log_opens(sample, tmp_path, cleanup):
    subprocess.run(["tar", "-xf", sample, "--no-same-owner", "-C", tmp_path], check=True)
    service = Service(tmp_path / "stage")
    cleanup.callback(service.destroy)
    service.start()
    Site(tmp_path, service.path, cleanup).run(flushed_sample.CHECK)


@pytest.mark.full
def test_renamed_datasets_outlast_a_crash_of_several_servers(tmp_path, cleanup):
    service = Service(tmp_path / "stage")
    cleanup.callback(service.destroy)
    service.start(servers=2, memory="64MiB")
    site = Site(tmp_path, service.path, cleanup)
    site.run("""
        with h5py.File("b.h5", "w") as file:
            for n in range(4):
                file[str(n)] = file.create_dataset(None, data=np.full(9000, n), maxshape=(None,))
        with h5py.File("b.h5", "r+") as file:
            for n in range(4):
                file[str(n)].resize((9001,))
                file[str(n)][-1] = 7
    """)
    site.run(flushed_sample.WRITE, status=-signal.SIGKILL)
    site.run(flushed_sample.CHECK)
    service.crash()
    site.run(flushed_sample.CHECK)
    assert [site.stage.get(f"b.h5/{n}")[-2:].tolist() for n in range(4)] == [
        [n, 7] for n in range(4)
    ]


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("mode", ["memory", "both"])
def test_what_ranks_have_flushed_survives_them(site, mode):
    source = """
import os, h5py
from mpi4py import MPI
world = MPI.COMM_WORLD
file = h5py.File("a.h5", "w", driver="mpio", comm=world)
u = file.create_dataset("u", (0, 2), "i8", maxshape=(None, 2), chunks=(2, 2))
for n in range(1, 7):
    u.resize(n, 0)
    u[max(n - 2, 0) :, world.rank] = 10 * n + world.rank
    if n == 6:
        world.Barrier()
        os._exit(3)
    file.flush()
"""
    build = Build("h5py-mpich")
    command = [*build.mpiexec(2), build.prefix / "bin" / "python", "-c", source]
    site.start(command, patterns=[f"*.h5={mode}"]).communicate()
    expected = [[n, n + 1] for n in (20, 30, 40, 50, 50)]
    site.run(f"assert h5py.File('a.h5')['u'][:].tolist() == {expected}")
    if mode == "both":
        with h5py.File(site.path / "a.h5") as file:
            assert file["u"][:].tolist() == expected


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seeds", [(0, 4), pytest.param((4, 30), marks=pytest.mark.full)], ids=str)
@pytest.mark.timeout(600)
def test_random_histories_of_files_give_what_a_disk_gives(site, seeds, mode):
    command = [sys.executable, Path(__file__).with_name("file_twins.py"), *map(str, seeds)]
    output = site.run(command, patterns=[f"staged/*={mode}"], wait=0, threshold=0)
    equal, errors = map(int, output.splitlines()[-1].split())
    assert equal > 5 * seeds[1] and errors <= 5 + equal / 10
