"""Maps in several processes: the same bytes, forks, and workers that end without notice."""

import multiprocessing
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from storage.paging.sizes import PAGE, noise

import hetstage as hs
from hetstage import storage
from hetstage.storage import Staged

full = pytest.mark.full
SHAPE = (300, 50)

# Runs each line that it is given, and answers when it has.
OTHER = """
import sys, hetstage as hs
from hetstage.storage import Staged, ummap
for line in sys.stdin:
    try:
        exec(line)
        print("done", flush=True)
    except Exception as error:
        print(error, flush=True)
"""


@pytest.fixture(scope="module")
def other_process():
    pipe = subprocess.PIPE
    command = [sys.executable, "-c", OTHER]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:
        yield process


@pytest.fixture
def other(other_process):
    """Runs a statement in a process that is neither a fork nor a worker."""

    def run(statement, answer="done"):
        print(statement, file=other_process.stdin)
        assert answer in other_process.stdout.readline()

    yield run
    run("m = None")


@pytest.mark.parametrize("offset", [0, 128])
@pytest.mark.parametrize("read", [True, False])
def test_two_writers_of_one_segment_see_each_other(ummap, other, path, offset, read):
    options = {"offset": offset, "read": read}
    with ummap(path, 1000, "f8", **options) as m:
        m.array[:500] = 1
        assert not m.shared
        other(f"m = ummap({str(path)!r}, 1000, 'f8', **{options}); m.array[500:] = 2")
        m.array[0] = 3
        other("assert m.shared and m.array.sum() == 1502; m.close()")
        assert m.shared and m.array.sum() == 1502
    assert np.fromfile(path, offset=offset).sum() == 1502


@pytest.mark.parametrize("start", [0, 3], ids=["new", "filled"])
@pytest.mark.parametrize(
    "mine", [np.s_[:4000], np.s_[::2], np.s_[5::700]], ids=["half", "alternate", "few"]
)
def test_a_map_undoes_no_write_of_memmap_or_write(ummap, other, path, start, mine):
    expected = np.full(9000, start, "f8")
    expected.tofile(path)
    theirs = np.ones(9000, bool)
    theirs[mine] = False
    with ummap(path, 9000, "f8", segment=4 * PAGE) as m:
        m.array[mine] = expected[mine] = 1
        other(f"import numpy as np; theirs = np.ones(9000, bool); theirs[{mine}] = False")
        other(f"m = np.memmap({str(path)!r}, 'f8'); m[theirs] = 0.1; m = None")
        expected[theirs] = 0.1
        m.sync()
        other(f"m = open({str(path)!r}, 'r+b', 0); m.seek(8 * 7); m.write(np.float64(0.7))")
        m.array[5] = expected[5] = 5
        expected[7] = 0.7
        assert not m.shared
    assert_array_equal(np.fromfile(path), expected)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16", "S10", "f4,i8"])
def test_a_merge_keeps_neighbours_and_splits_no_element(path, dtype):
    size = np.dtype(dtype).itemsize
    old, mine, theirs = np.random.default_rng(0).integers(0, 3, (3, 3000, size), "u1")
    # The map changes the first byte of every scalar, and the other process any.
    step = {"c16": 8, "f4,i8": 4}.get(dtype, size)
    mine[:, ::step] = 9
    path.write_bytes(bytes(24) + old.tobytes())
    stored = np.memmap(path, "u1", offset=24, shape=old.shape)
    with storage.ummap(path, 3000, dtype, offset=24, segment=16 * PAGE) as m:
        m.array.view("u1").reshape(old.shape)[::2] = mine[::2]
        stored[...] = theirs
    theirs[::2] = mine[::2]
    assert_array_equal(stored, theirs)


@pytest.mark.parametrize("pinned", [False, True])
def test_no_write_is_undone_that_is_made_during_a_sync(path, pinned):
    with storage.ummap(path, (1 << 15, 2), "i8") as m, m.pin() if pinned else nullcontext():
        theirs = np.memmap(path, "i8", shape=m.array.shape)[:, 1]

        def count():
            for _ in range(1000):
                theirs[...] += 1

        counter = threading.Thread(target=count)
        counter.start()
        rounds = 0
        while counter.is_alive() or not rounds:
            m.array[:, 0] = rounds = rounds + 1
            m.sync()
    assert (np.fromfile(path, "i8").reshape(-1, 2) == (rounds, 1000)).all()


def test_maps_that_do_not_overlap_or_only_read_stay_their_own(ummap, path):
    noise(300).tofile(path)
    with (
        ummap(path, 100, "u1", offset=0) as first,
        ummap(path, 200, "u1", offset=100, mode="r") as second,
        ummap(path, 100, "u1", offset=200, mode="r") as third,
    ):
        assert not (first.shared or second.shared or third.shared)
        with ummap(path, 1, "u1", offset=150) as writer:
            writer.array[0] = 0
            assert second.array[50] == 0
        assert not (first.shared or third.shared)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shared": False}, "was made not to be shared"),
        ({"direct": True}, "uses direct I/O"),
        ({"read": False}, "skips the first read"),
    ],
)
def test_a_second_writer_is_refused_if_the_first_cannot_share(other, path, options, words):
    noise(PAGE).tofile(path)
    with storage.ummap(path, PAGE, "u1", **options) as m:
        other(f"ummap({str(path)!r}, {PAGE}, 'u1')", f"that map cannot be shared, as it {words}")
        other(f"m = ummap({str(path)!r}, {PAGE}, 'u1', mode='r')")
        m.array[...] = 1
        m.sync()
        other("assert (m.array == 1).all()")


def test_a_pin_or_an_increment_is_no_way_to_lose_a_write(path, tmp_path):
    with storage.ummap(path, PAGE, "u1") as m:
        with pytest.raises(hs.StorageError, match=r"this map cannot .* not to be shared"):
            storage.ummap(path, PAGE, "u1", shared=False)
        with m.pin(), pytest.raises(hs.StorageError, match="is pinned for writing"):
            storage.ummap(path, PAGE, "u1")
        with storage.ummap(tmp_path / "next", PAGE, "u1") as second:
            with pytest.raises(hs.StorageError, match="has been remapped"):
                m.remap(tmp_path / "next", carry="changes")
            m.array[0] = 1
            m.remap(tmp_path / "next")
            second.array[1] = 2
            assert m.array[:2].tolist() == second.array[:2].tolist() == [1, 2]


def test_no_store_is_lost_while_a_map_is_shared_and_taken_back(ummap, tmp_path):
    options = {"segment": PAGE, "limit": 8 * PAGE, "offset": 64}
    with ummap(tmp_path / "0", (32, PAGE // 8), "i8", **options) as m:
        stop, sweeps = threading.Event(), []

        def count():
            while not stop.is_set():
                m.array[...] += 1
                sweeps.append(1)

        thread = threading.Thread(target=count)
        thread.start()
        try:
            for turn in range(20):
                ummap(tmp_path / str(turn), 1, "u1", offset=64, mode="r").close()
                assert m.shared
                m.remap(tmp_path / str(turn + 1), 64)
                assert not m.shared
        finally:
            stop.set()
            thread.join()
    assert (np.fromfile(tmp_path / "20", "i8", offset=64) == len(sweeps)).all()


def test_a_shared_map_has_all_the_calls(path, tmp_path):
    with storage.ummap(path, (4, PAGE), "u1", shared=True) as m:
        m.array[1] = 1
        assert np.fromfile(path, "u1").sum() == PAGE
        m.array.tofile(tmp_path / "copy")
        with m.pin(1):
            m.sync(evict=True)
        assert m.written() == [slice(0, 4 * PAGE)]
        m.remap(tmp_path / "next", carry="changes")
        assert m.written() == []
        assert m.array.sum() == np.fromfile(tmp_path / "copy", "u1").sum() == PAGE
    with pytest.raises(ValueError, match="cannot be shared, as it skips the first read"):
        storage.ummap(path, (4, PAGE), "u1", shared=True, read=False)


def test_a_forked_pool_reads_and_writes_its_parents_map(python, mechanism, path):
    python("""
        import multiprocessing
        m = ummap("array.bin", (6, 1000), "f8", offset=128, segment=4096, limit=4 * 4096)
        m.array[...] = 1
        def double(row):
            m.array[row] *= 2
            return m.array[row].sum()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(double, range(6)) == [2000] * 6
            m.array[0] = 0
            assert pool.apply(double, [0]) == 0
        assert m.array.sum() == 10_000
        """)
    assert np.fromfile(path, offset=128).sum() == 10_000


@pytest.mark.parametrize("target", ["'array.bin', shared=False", "hs.storage.Staged(stage, 'u')"])
def test_a_child_reads_a_map_that_is_not_shared_and_cannot_write(python, stage, mechanism, target):
    done = python(f"""
        import multiprocessing, hetstage as hs
        stage = hs.connect({stage.address!r})
        m = ummap({target}, shape=(9, 1000), dtype="f8", read=False, segment=4096, limit=1 << 15)
        m.array[2:] = 1
        def total(row):
            return m.array[row].sum()
        def store(row):
            m.array[row, 0] = 5
        with multiprocessing.get_context("fork").Pool(1) as pool:
            for _ in range(2):
                try:
                    pool.apply(store, [3])
                except StorageError as error:
                    print(error)
            assert pool.map(total, range(9)) == [0, 0] + [1000] * 7
        assert stage.latest("u") is None and m.array.sum() == 7000
        m.close()
        """)
    assert done.stdout.count("a forked child cannot change its parent's map") == 2


def keep_and_fill(target, index, options):
    """In a worker, which never closes the map."""
    if isinstance(target, tuple):
        target = Staged(hs.connect(target[0]), target[1])
    kept.append(storage.ummap(target, SHAPE, "f8", **options))
    kept[-1].array[:, index] = index + 1
    return kept[-1].shared


kept = []


@pytest.mark.parametrize(
    "start", ["fork", *(pytest.param(s, marks=full) for s in ("spawn", "forkserver"))]
)
@pytest.mark.parametrize("end", ["close", "terminate"])
def test_a_workers_changes_outlast_it(python, stage, tmp_path, start, end):
    stage.put("u", np.zeros(SHAPE))
    done = python(f"""
        import multiprocessing
        sys.path.append({str(Path(__file__).parents[2])!r})
        from storage.paging.test_processes import keep_and_fill
        pool = multiprocessing.get_context({start!r}).Pool(1)
        assert pool.apply(keep_and_fill, ["small", 0, {{}}])
        assert np.fromfile("small").sum() == 300
        assert not pool.apply(keep_and_fill, ["large", 0, {{"limit": 1 << 16}}])
        assert not pool.apply(keep_and_fill, [({stage.address!r}, "u"), 0, {{}}])
        pool.{end}()
        pool.join()
        """)
    assert "ummap" not in done.stderr
    assert np.fromfile(tmp_path / "large").sum() == stage.get("u").sum() == 300


@full
def test_the_workers_of_an_executor_and_of_dask_fill_one_file(path, tmp_path, monkeypatch):
    from concurrent.futures import ProcessPoolExecutor

    from distributed import Client

    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    expected = np.broadcast_to(np.arange(1.0, 51), SHAPE).ravel()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        list(executor.map(keep_and_fill, [path] * 50, range(50), [{"limit": 1 << 16}] * 50))
    assert_array_equal(np.fromfile(path), expected)
    with Client(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as client:
        client.gather(client.map(keep_and_fill, [tmp_path / "dask"] * 50, range(50), [{}] * 50))
        assert_array_equal(np.fromfile(tmp_path / "dask"), expected)


def test_a_forked_worker_that_is_killed_has_lost_nothing(python, path):
    python(f"""
        if (child := os.fork()) == 0:
            m = ummap("array.bin", 9, "u1")
            m.array[...] = 1
            os.kill(os.getpid(), {signal.SIGKILL:d})
        os.waitpid(child, 0)
        """)
    assert np.fromfile(path, "u1").sum() == 9


def test_os_exit_syncs_and_completes_no_step(python, stage, path, own_node):
    program = f"""
        import hetstage as hs
        new = ummap(hs.storage.Staged(hs.connect({stage.address!r}), "u"), 9, "u1", read=False)
        m = ummap("array.bin", 9, "u1")
        m.array[...] = new.array[...] = 1
        os._exit(3)
        """
    assert "step 0 of 'u' may be incomplete" in python(program, status=3).stderr
    assert np.fromfile(path, "u1").sum() == 9
    assert stage.latest("u") is None
    assert not list(Path("/dev/shm").glob(f"*{own_node}"))


@pytest.mark.parametrize("mine", [np.s_[:150], np.s_[:, :25], np.s_[:, ::2]], ids=str)
def test_two_writers_of_a_step_keep_each_others_elements(ummap, other, stage, mine):
    stage.put("u", np.zeros(SHAPE))
    expected = np.full(SHAPE, 2.0)
    expected[mine] = 1
    other(f"m = ummap(Staged(hs.connect({stage.address!r}), 'u')); mine = {mine}")
    with ummap(Staged(stage, "u")) as m, m.pin():
        m.array[expected == 2] = 2
        m.sync()
        other("m.array[mine] = 1; m.close()")
        m.array[-1, -1] = expected[-1, -1] = 3
    assert_array_equal(stage.get("u"), expected)


def test_two_makers_of_one_box_are_refused(ummap, stage):
    with ummap(Staged(stage, "u"), SHAPE, "f8", read=False) as first:
        second = ummap(Staged(stage, "u"), SHAPE, "f8", read=False)
        first.array[:150] = second.array[150:] = 1
    with pytest.raises(hs.StorageError, match="Give each map its own box"):
        second.close()
    second.close(sync=False)
    assert stage.get("u")[:150].all()


def test_writers_of_a_network_file_merge_their_changes(python, tmp_path):
    library, source = tmp_path / "on_nfs.so", Path(__file__).with_name("on_nfs.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    python(
        """
        import multiprocessing
        def fill(column):
            with ummap("array.bin", (9000, 3), "f8", offset=24, limit="128KiB") as m:
                assert not m.shared
                m.array[:, column] = column + 0.1
                all_have_stored.wait()
                assert m.stats()["peak_bytes"] <= 128 << 10

        context = multiprocessing.get_context("fork")
        all_have_stored = context.Barrier(3)
        with context.Pool(3) as pool:
            pool.map(fill, range(3), chunksize=1)
        assert (np.fromfile("array.bin", offset=24).reshape(-1, 3) == np.arange(3) + 0.1).all()
        """,
        under=["env", f"LD_PRELOAD={library}"],
    )
