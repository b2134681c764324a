"""Bad arguments, bad storage, forks and signals."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from storage.paging.sizes import PAGE, noise

import hetstage as hs
from hetstage import storage

SMALL_DISK = [
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    *('mkdir disk && mount -t tmpfs -o size=1m none disk && exec "$@"', "sh"),
]


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"shape": 10 * PAGE}, ValueError, "Check the shape and dtype"),
        ({"shape": PAGE}, ValueError, "give an offset"),
        ({"offset": 1}, ValueError, "but the map ends at byte"),
        ({"offset": 9 * PAGE, "mode": "r+"}, ValueError, "but the map ends at byte"),
        ({"offset": -1}, ValueError, "offset is -1"),
        ({"shape": (0, 3)}, ValueError, "cannot be mapped"),
        ({"shape": (1 << 40, 1 << 40)}, ValueError, "cannot be mapped"),
        ({"dtype": None}, TypeError, "shape and dtype"),
        ({"dtype": object}, TypeError, "no fixed size"),
        ({"segment": 1000}, ValueError, "multiple of the page size"),
        ({"segment": PAGE, "limit": 3 * PAGE}, ValueError, "less than four segments"),
        ({"limit": "much"}, ValueError, "not a size"),
        ({"policy": "random"}, ValueError, "'fifo', 'lifo', 'lru', 'wiro'"),
        ({"mode": "w+"}, ValueError, "mode is 'w\\+'"),
        ({"mode": "r", "read": False}, ValueError, "only have zeros"),
        ({"flush_interval": float("nan")}, ValueError, "flush_interval"),
        ({"shared": "yes"}, ValueError, "shared is 'yes'"),
        ({"path": 3}, TypeError, "a path or a Staged"),
        ({"path": "/dev/null"}, hs.StorageError, "regular file or a block device"),
        ({"path": "/dev/null/x"}, hs.StorageError, "cannot open '/dev/null/x'"),
    ],
)
def test_bad_arguments_change_nothing(path, options, kind, words):
    noise(8 * PAGE).tofile(path)
    with pytest.raises(kind, match=words):
        storage.ummap(**{"path": path, "shape": 8 * PAGE, "dtype": "u1", **options})
    assert_array_equal(np.fromfile(path, "u1"), noise(8 * PAGE))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("MEM_LIMIT", value) for value in ("lots", "-1", "0", "2GiBs", "nan", "1e9")),
        *(("MEM_MODE", "both"), ("MEM_GROUP", "a/b"), ("BULK_SYNC", "2"), ("MECHANISM", "mmap")),
    ],
)
def test_bad_variables_are_named(path, monkeypatch, name, value):
    monkeypatch.setenv(f"UMMAP_{name}", value)
    with pytest.raises(ValueError, match=f"UMMAP_{name} is '{value}'"):
        storage.ummap(path, 1, "u1")


def test_a_box_is_a_basic_index(path):
    with storage.ummap(path, 9, "u1") as m, pytest.raises((TypeError, IndexError)):
        m.sync([1, 2])


def test_a_full_disk_loses_nothing(python, mechanism):
    done = python(
        """
        import errno
        def fails(action):
            try:
                action()
            except StorageError as error:
                assert error.errno == errno.ENOSPC and "disk/" in str(error), error
                return True

        assert fails(lambda: ummap("disk/whole", 4 << 20, "u1"))
        assert os.stat("disk/whole").st_blocks == 0

        data = np.arange(1 << 19)
        m = ummap("disk/sparse", data.shape, data.dtype, limit="512KiB", sparse=True)
        m.array[...] = data
        assert (m.array == data).all()
        assert fails(m.sync) and fails(m.close)
        m.remap("roomy", sync=False)
        m.close()
        assert (np.fromfile("roomy", data.dtype) == data).all()

        os.unlink("disk/sparse")
        m = ummap("disk/second", 1 << 19, "u1", sparse=True)
        np.ones(900_000, "u1").tofile("disk/filler")
        m.array[...] = 1
        assert fails(m.sync)
        m.array[0] = 2
        os.unlink("disk/filler")
        m.close()
        assert np.fromfile("disk/second", "u1").sum() == (1 << 19) + 1

        os.system("mount -o remount,bind,ro disk")
        try:
            ummap("disk/second", 1 << 19, "u1")
        except StorageError as error:
            print(error)
        assert ummap("disk/second", 1 << 19, "u1", mode="r").array[0] == 2
        """,
        under=SMALL_DISK,
    )
    assert done.stderr.count("ummap: cannot write") == 1
    assert "No space left on device" in done.stderr
    assert 'Read-only file system. Check the path, or map it with mode="r"' in done.stdout


def test_a_file_that_is_cut_short_gives_no_made_up_byte(python, mechanism, path):
    done = python(
        """
        m = ummap("array.bin", (8, 1 << 20), "u1")
        m.array[7] = 1
        os.truncate("array.bin", 100)
        for action in (m.sync, m.pin(3).__enter__):
            try:
                action()
            except StorageError as error:
                print(error, flush=True)
        print("read", m.array[3, 0])
        """,
        status=os.EX_IOERR,
    )
    assert done.stdout.count("has been cut to 100 bytes") == 2
    assert "read" not in done.stdout.split()
    assert "array.bin' has been cut to 100 bytes" in done.stderr
    assert path.stat().st_size == 100


def test_forks_and_exits(python, mechanism, tmp_path, own_node):
    done = python(
        """
        import subprocess
        def in_child(action):
            if (child := os.fork()) == 0:
                action()
                sys.exit()
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        def own_map():
            m.sync()
            with ummap("child", 5, "u1") as own:
                own.array[...] = 7

        m = ummap("parent", (2, 1 << 20), "u1")
        m.array[0] = 1
        assert in_child(lambda: print(*m.array[:, 0])) == 0
        assert in_child(own_map) == 0
        subprocess.run(["true"], check=True)
        m.array[1] = 2
        """
    )
    assert (done.stdout, done.stderr) == ("1 0\n", "")
    assert np.fromfile(tmp_path / "child", "u1").tolist() == [7] * 5
    assert np.fromfile(tmp_path / "parent", "u1").sum() == 3 << 20
    assert not list(Path("/dev/shm").glob(f"*{own_node}"))


def test_a_kill_keeps_what_was_synced(python, mechanism, path):
    program = """
        m = ummap("array.bin", 3, "u1")
        m.array[0] = 1
        m.sync()
        m.array[1] = 1
        os.kill(os.getpid(), 9)
        """
    python(program, status=-signal.SIGKILL)
    with storage.ummap(path, 3, "u1") as m:
        assert m.array.tolist() == [1, 0, 0]


def test_other_handlers_still_get_real_crashes(python, mechanism):
    done = python(
        """
        import ctypes, faulthandler, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        m = ummap("array.bin", (2, 1 << 20), "u1")
        m.array[0] = 1
        faulthandler.enable()
        m.sync()
        m.array[1] = 2
        print(m.array.sum(), flush=True)
        ctypes.string_at(8)
        """,
        status=-signal.SIGSEGV,
    )
    assert int(done.stdout) == 3 << 20
    assert done.stderr.count("Fatal Python error: Segmentation fault") == 1
