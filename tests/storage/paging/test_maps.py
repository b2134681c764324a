"""What a map of a file does, by either mechanism."""

import contextlib
import errno
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from storage.paging.sizes import PAGE, eventually, noise

import hetstage as hs

POLICIES = ["fifo", "lifo", "lru", "wiro"]


def contents(path):
    return np.fromfile(path, "u1")


@pytest.mark.parametrize("policy", POLICIES)
def test_eight_times_the_limit_comes_back(ummap, path, mechanism, policy):
    data = noise(128 * PAGE + 5)
    with ummap(path, data.shape, "u1", segment=PAGE, limit=16 * PAGE, policy=policy) as m:
        assert m.mechanism == mechanism
        m.array[...] = data
        assert_array_equal(m.array, data)
        assert m.stats()["peak_bytes"] == 16 * PAGE
    assert_array_equal(contents(path), data)


@pytest.mark.parametrize("segment", [PAGE, 3 * PAGE, (2 << 20) + PAGE, "1GiB"])
def test_any_segment_offset_and_order(ummap, path, segment):
    before = noise(2_500_000)
    before.tofile(path)
    expected = before[13:2_400_013].view(">i4").reshape((600, 1000), order="F")
    with ummap(path, (600, 1000), ">i4", segment=segment, offset=13, order="F") as m:
        m.array[7, 900] = expected[7, 900] = 1
        m.array[-1, -1] = expected[-1, -1] = 2
        assert_array_equal(m.array, expected)
    assert_array_equal(contents(path), before)


def test_segments_load_on_touch_and_only_changed_ones_are_written(ummap, path):
    with ummap(path, (1000, PAGE), "u1", segment=PAGE) as m:
        assert m.stats()["resident_bytes"] == 0
        assert not m.array[:500].any()
        assert m.stats()["read_bytes"] == 500 * PAGE
        m.array[::100, 5] = 1
        assert m.stats()["dirty_segments"] == 10
        m.sync()
        m.sync()
        assert m.stats()["written_bytes"] == 10 * PAGE
        m.array[0, 6] = 1
        m.sync(evict=True)
        assert m.stats()["written_bytes"] == 11 * PAGE
        assert m.stats()["resident_bytes"] == 0
        assert contents(path).sum() == m.array.sum() == 11


def test_direct_io(ummap, path):
    data = noise(64 * PAGE)
    with ummap(path, data.shape, "u1", limit=16 * PAGE, direct=True) as m:
        m.array[...] = data
        assert_array_equal(m.array, data)
    with pytest.raises(ValueError, match="whole pages"):
        ummap(path, PAGE, "u1", offset=1, direct=True)
    assert_array_equal(contents(path), data)


def test_a_box_syncs_alone(ummap, path):
    with ummap(path, (8, PAGE), "u1", segment=PAGE) as m:
        m.array[...] = 1
        m.sync(np.s_[5:2:-1, 9])
        m.sync(np.s_[0:0])
        assert contents(path)[::PAGE].tolist() == [0, 0, 0, 1, 1, 1, 0, 0]


@pytest.mark.parametrize(("bulk", "writes"), [("", 2), ("TRUE", 2), ("0", 7)])
def test_bulk_sync_joins_neighbours(ummap, path, monkeypatch, bulk, writes):
    monkeypatch.setenv("UMMAP_BULK_SYNC", bulk)
    with ummap(path, (8, PAGE), "u1", segment=PAGE) as m:
        m.array[:3] = m.array[4:] = 1
        m.sync()
        assert (m.stats()["writes"], m.stats()["written_bytes"]) == (writes, 7 * PAGE)


def test_the_background_flush_comes_again_and_again(ummap, path):
    with ummap(path, PAGE, "u1", flush_interval=0.01) as m:
        for value in (1, 2):
            m.array[0] = value
            eventually(lambda value=value: contents(path)[0] == value)


def test_only_the_first_read_is_skipped(ummap, path):
    np.full(3 * PAGE, 9, "u1").tofile(path)
    with ummap(path, (3, PAGE), "u1", segment=PAGE, read=False) as m:
        m.array[1, 0] = 5
        assert m.array.sum() == 5
        assert m.stats()["read_bytes"] == 0
        m.sync(evict=True)
        assert m.array.sum() == 5
    assert contents(path).reshape(3, PAGE).sum(axis=1).tolist() == [9 * PAGE, 5, 9 * PAGE]


def reloads(m, rows):
    before = m.stats()["read_bytes"]
    m.array[rows, 0].sum()
    return (m.stats()["read_bytes"] - before) // PAGE


def await_work_ahead(m, path):
    """A remap waits for the segments that are being made ready for eviction, and changes none."""
    m.remap(path, carry="changes", sync=False)


@pytest.mark.parametrize(("policy", "lost"), [("fifo", 8), ("lifo", 0), ("lru", 8), ("wiro", 0)])
def test_who_keeps_the_first_segments_written(ummap, path, policy, lost):
    with ummap(path, (200, PAGE), "u1", segment=PAGE, limit=64 * PAGE, policy=policy) as m:
        m.array[:8, 0] = 1
        assert reloads(m, np.s_[8:100]) == 92
        await_work_ahead(m, path)
        assert reloads(m, np.s_[100:]) == 100
        assert reloads(m, np.s_[:8]) == lost


@pytest.mark.parametrize(("policy", "lost"), [("lifo", 0), ("wiro", 8)])
def test_who_keeps_the_first_segments_read(ummap, path, policy, lost):
    with ummap(path, (200, PAGE), "u1", segment=PAGE, limit=64 * PAGE, policy=policy) as m:
        assert reloads(m, np.s_[:]) == 200
        assert reloads(m, np.s_[:8]) == lost


def test_lru_keeps_what_is_only_read_but_often(ummap, path):
    noise(1000 * PAGE).tofile(path)
    loads = {}
    for policy in ("fifo", "lru"):
        with ummap(path, (1000, PAGE), "u1", segment=PAGE, limit=64 * PAGE, policy=policy) as m:
            for row in range(8, 1000):
                assert m.array[:8, 0].all() and m.array[row, 0]
            loads[policy] = m.stats()["read_bytes"] // PAGE - 1000
    assert loads["lru"] < loads["fifo"] / 2


@pytest.mark.parametrize("policy", POLICIES)
def test_the_least_limit_is_enough_for_copies_across_borders(ummap, path, policy):
    data = noise(40 * PAGE)
    with ummap(path, data.shape, "u1", segment=PAGE, limit=4 * PAGE, policy=policy) as m:
        m.array[...] = data
        for array in (m.array, data):
            array[3 : 15 * PAGE] = array[20 * PAGE + 10 : 35 * PAGE + 7]
            np.add(array[: 9 * PAGE], array[10 * PAGE : 19 * PAGE], out=array[31 * PAGE :])
        assert_array_equal(m.array, data)
        assert m.stats()["peak_bytes"] == 4 * PAGE


def test_python_threads_share_segments(ummap, path):
    with ummap(path, (64, 4, PAGE // 32), "i8", segment=PAGE, limit=8 * PAGE) as m:

        def count(column):
            for _ in range(5):
                m.array[:, column] += column + 1
                m.sync()

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(count, range(4)))
    assert (np.fromfile(path, "i8").reshape(64, 4, -1) == [[5], [10], [15], [20]]).all()


def test_system_calls_work_on_what_is_pinned(ummap, path, tmp_path):
    data = noise(4 * PAGE)
    with (
        ummap(path, (64, PAGE), "u1", segment=PAGE, limit=8 * PAGE) as m,
        (tmp_path / "other").open("w+b", buffering=0) as other,
    ):
        other.write(data)
        with pytest.raises(OSError, match="Bad address"):
            os.preadv(other.fileno(), [m.array[:4]], 0)
        with m.pin(np.s_[:4]) as part:
            m.array[4:] = 1
            m.sync(evict=True)
            assert m.stats()["pinned_bytes"] == 4 * PAGE
            assert m.stats()["resident_bytes"] == 8 * PAGE  # With the copies to merge by.
            assert os.preadv(other.fileno(), [part], 0) == data.size
        m.sync(evict=True)
        assert_array_equal(contents(path)[: data.size], data)
        with m.pin(np.s_[60:], write=False) as part:
            assert os.pwrite(other.fileno(), part, 0) == data.size
            assert m.stats()["dirty_segments"] == 0
        with pytest.raises(hs.StorageError, match="Pin a part at a time") as caught, m.pin():
            pass
        assert caught.value.errno == errno.ENOMEM
        assert m.stats()["pinned_bytes"] == 0
        del caught


def test_a_remap_carries_all(ummap, path, tmp_path):
    data = noise(40 * PAGE + 1)
    with ummap(path, data.shape, "u1", segment=PAGE, limit=8 * PAGE) as m:
        m.array[...] = data
        m.remap(tmp_path / "next")
        m.array[0] = 0
    assert_array_equal(contents(path), data)
    data[0] = 0
    assert_array_equal(contents(tmp_path / "next"), data)


def test_what_is_in_memory_is_carried_without_its_old_file(ummap, path, tmp_path):
    data = noise(40 * PAGE + 1)
    with ummap(path, data.shape, "u1", segment=PAGE) as m:
        m.array[...] = data
        m.remap(tmp_path / "next")
        os.truncate(path, 0)
        m.sync()
        assert m.stats()["writes"] == 2
    assert_array_equal(contents(tmp_path / "next"), data)


def test_increments_have_only_the_changes(ummap, path):
    size = 40 * PAGE
    with ummap(path, size, "u1", segment=PAGE, limit=8 * PAGE) as m:
        m.array[...] = expected = noise(size)
        for checkpoint, row in ((1, 3), (2, 30)):
            m.remap(path, checkpoint * size, carry="changes")
            m.array[row * PAGE + 1] = expected[row * PAGE + 1] = 0
            m.sync(evict=True)
            assert_array_equal(m.array, expected)
            (run,) = m.written()
            assert run == slice(row * PAGE, (row + 1) * PAGE)
            increment = contents(path)[checkpoint * size :]
            assert_array_equal(increment[run], expected[run])
            assert np.count_nonzero(increment) == PAGE - 1
        with pytest.raises(ValueError, match="overlaps"):
            m.remap(path, 2 * size + PAGE)
        assert path.stat().st_size == 3 * size
        m.remap(path, 0, carry="none")
        assert_array_equal(m.array, noise(size))


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.full) for n in range(4, 80))]
)
def test_random_calls_agree_with_a_plain_array(ummap, tmp_path, seed):
    chance, size = random.Random(seed), 48 * PAGE + 100
    model = np.zeros(size, "u1")
    options = {"limit": 12 * PAGE, "policy": POLICIES[seed % 4], "read": seed % 3 == 0}
    with ummap(tmp_path / "0", size, "u1", segment=PAGE, **options) as m:
        for turn in range(250):
            start = chance.randrange(size)
            box = slice(start, start + chance.randrange(5 * PAGE))
            match chance.randrange(16):
                case 0:
                    m.sync(box, evict=chance.random() < 0.5)
                case 1:
                    file, carry = str(chance.randrange(3)), chance.choice(["all", "changes"])
                    m.remap(tmp_path / file, carry=carry, sync=chance.random() < 0.3)
                case 2:
                    with m.pin(box, write=chance.random() < 0.5) as part:
                        m.sync(box)
                        part[...] = model[box] = turn
                case 3 | 4 | 5 | 6 | 7:
                    assert_array_equal(m.array[box], model[box])
                case _:
                    m.array[box] = model[box] = turn
        m.remap(tmp_path / "last", sync=False)
    assert_array_equal(contents(tmp_path / "last"), model)


def test_arrays_outlive_their_map(ummap, path):
    m = ummap(path, PAGE, "u1")
    tail = m.array[-2:]
    tail[0] = 1
    m.close()
    m.close()
    with pytest.raises(ValueError, match="closed"):
        m.sync()
    tail[1] = tail[0] + 1
    del tail
    assert contents(path)[-2:].tolist() == [1, 2]


def test_a_closed_map_has_let_go_of_its_file(ummap, path):
    with ummap(path, 12 << 20, "u1", limit="2MiB") as m:
        m.array[...] = 1
        m.close(sync=False)
    for fd in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            assert fd.readlink() != path.resolve()


def test_a_sync_that_is_longer_than_what_it_leaves_in_the_cache(ummap, path):
    data = np.arange(5 << 20)
    with ummap(path, data.shape, data.dtype, offset=3, read=False) as m:
        m.array[...] = data
        m.sync(evict=True)
        assert np.array_equal(m.array, data)


def test_evicted_segments_leave_no_mappings_behind(ummap, path):
    options = {"limit": 16 * PAGE, "policy": "lru", "read": False}
    with ummap(path, (300, PAGE), "u1", segment=PAGE, **options) as m:
        for row in np.random.default_rng(0).integers(300, size=600):
            m.array[row, 0] = 1
        m.sync(evict=True)
        starts = [line.split("-")[0] for line in Path("/proc/self/maps").read_text().splitlines()]
        inside = [at for at in starts if 0 < int(at, 16) - m.array.ctypes.data < m.array.size]
        assert inside == []


def test_changes_can_be_dropped(ummap, path):
    m = ummap(path, PAGE, "u1")
    m.array[...] = 1
    m.close(sync=False)
    assert not contents(path).any()


def test_a_read_only_map(ummap, path, tmp_path):
    for seed, file in enumerate((path, tmp_path / "other")):
        noise(PAGE, seed).tofile(file)
    with ummap(path, PAGE, "u1", mode="r") as m:
        assert not m.array.flags.writeable
        with m.pin() as pinned:
            assert_array_equal(pinned, noise(PAGE))
            with pytest.raises(hs.StorageError, match="Unpin it first"):
                m.remap(tmp_path / "other", carry="none")
        with pytest.raises(hs.StorageError, match="read-only"), m.pin(write=True):
            pass
        with pytest.raises(hs.StorageError, match="read-only"):
            m.remap(tmp_path / "other")
        m.remap(tmp_path / "other", carry="none")
        assert_array_equal(m.array, noise(PAGE, 1))
        with pytest.raises(TypeError, match="belongs to its process"):
            pickle.dumps(m)


def test_a_sparse_map_of_64_gib(ummap, path):
    with ummap(path, 1 << 36, "u1", sparse=True) as m:
        m.array[[0, 2**32 + 5, -1]] = 1, 2, 3
    with path.open("rb") as file:
        assert (
            os.pread(file.fileno(), 1, 2**32 + 5) + os.pread(file.fileno(), 9, 2**36 - 1) == b"\2\3"
        )
    path.unlink()


def test_a_map_has_no_more_than_2_to_the_30_segments(ummap, path):
    with pytest.raises(ValueError, match=r"2\*\*30 segments"):
        ummap(path, (2**30 + 1, PAGE), "u1", segment=PAGE, sparse=True)
    assert not path.exists() or path.stat().st_size == 0


@pytest.mark.full
def test_a_process_has_no_more_than_4096_maps(python):
    python("""
        import resource
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        np.arange(3).tofile("numbers")
        maps = [ummap("numbers", 3, "i8", mode="r") for _ in range(4096)]
        try:
            ummap("numbers", 3, "i8", mode="r")
            sys.exit("it was not refused")
        except StorageError as error:
            assert "4096 maps" in str(error)
        maps.pop().close()
        assert ummap("numbers", 3, "i8", mode="r").array[2] == maps[0].array[2] == 2
    """)


def test_parts_of_one_file_are_made_in_any_order(ummap, path):
    for part in (2, 0, 3, 1):
        with ummap(path, 1001, "u1", offset=part * 1001) as m:
            m.array[...] = part + 1
    assert_array_equal(contents(path), np.repeat([1, 2, 3, 4], 1001))


@pytest.mark.full
def test_more_segments_than_a_process_can_have_mappings(ummap, path):
    with ummap(path, (70_000, PAGE), "u1", segment=PAGE, sparse=True, read=False) as m:
        assert not m.array[::2, 0].any()
