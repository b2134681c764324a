"""What mpi4py programs may expect. One job runs them all: cases.py preloaded|direct [CASE...]"""

import json
import os
import resource
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

PAGE = resource.getpagesize()
CASES, CRAMPED, SPECIAL = {}, {}, {}


def case(function):
    CASES[function.__name__] = function


def cramped(function):
    """It needs a small /dev/shm, and the folders `small` and `frozen` above its own."""
    CRAMPED[function.__name__] = function


def special(function):
    """It is run only by name."""
    SPECIAL[function.__name__] = function


def hints(filename=None, **more):
    given = {"filename": filename or f"part{rank}", **more}
    plain = ("striping_", "file_perm", "access_style", "alloc_")
    return {"alloc_type": "storage"} | {
        key if key.startswith(plain) else f"storage_alloc_{key}": str(value)
        for key, value in given.items()
    }


def allocate(size, given, unit=1, shared=False, comm=None):
    comm = comm or world
    if way == "direct":
        return storage.allocate_window(size, unit, given, comm, shared)
    info = MPI.Info.Create(given)
    return (MPI.Win.Allocate_shared if shared else MPI.Win.Allocate)(size, unit, info, comm)


def view(win, dtype="u1"):
    return np.frombuffer(win.tomemory(), dtype)


def stored(name=None, dtype="u1"):
    return np.fromfile(name or f"part{rank}", dtype)


def fill(size, given, value):
    win = allocate(size, given)
    view(win)[:] = value
    win.Free()


def contents():
    world.Barrier()
    found = {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    world.Barrier()
    return found


@contextmanager
def refused(words, error_class, direct=OSError):
    """On every rank, and with no file changed, made or removed."""
    before = contents()
    try:
        yield
    except (MPI.Exception, ValueError, OSError) as error:
        assert words in str(error), error
        if way == "direct":
            assert isinstance(error, ValueError if error_class == "INFO_VALUE" else direct)
        else:
            assert error.Get_error_class() == getattr(MPI, f"ERR_{error_class}")
    else:
        raise AssertionError(f"no error that says {words!r}")
    assert contents() == before


def unwritten_kib(address):
    """Of the mapping at `address`, by the kernel's account."""
    is_it = False
    total = 0
    for line in Path("/proc/self/smaps").read_text().splitlines():
        first, *rest = line.split()
        if not first.endswith(":"):
            start, end = (int(x, 16) for x in first.split("-"))
            is_it = start <= address < end
        elif is_it and first in ("Shared_Dirty:", "Private_Dirty:"):
            total += int(rest[0])
    return total


def exercise(win):
    """Every call that names a displacement, on a window of 16 or more int64s, all 0."""
    numbers, got = np.arange(100), np.zeros(6, "i8")

    def one(x):
        return numbers[x : x + 1]

    win.Fence()
    win.Put(one(10 + rank), right)
    win.Put(one(20 + rank), right, 1)
    win.Put(numbers[30:32], target_rank=right, target=(2, 1, EVERY_OTHER))
    win.Accumulate(one(5), right, [5, 1, MPI.LONG], MPI.SUM)
    win.Put(one(99), MPI.PROC_NULL, 3)
    win.Fence(MPI.MODE_NOSUCCEED)
    win.Lock(right)
    win.Rput(one(60), right, 6).Wait()
    win.Raccumulate(one(70), right, 7).Wait()
    win.Get_accumulate(one(1), got[0:1], right, 5)
    win.Rget_accumulate(one(1), got[1:2], right, 5).Wait()
    win.Fetch_and_op(one(1), got[2:3], right, 5)
    win.Flush(right)
    win.Compare_and_swap(one(1), one(0), got[3:4], right, target_disp=15)
    win.Get(got[4:5], right, 1)
    win.Rget(got[5:6], right).Wait()
    win.Unlock(right)
    world.Barrier()
    assert got.tolist() == [5, 6, 7, 0, 20 + rank, 10 + rank], got
    return [10 + left, 20 + left, 30, 0, 31, 8, 60, 70, *[0] * 7, 1]


@case
def every_transfer_reaches_the_file_and_the_next_window():
    win = allocate(128, hints(), 8)
    assert win.Get_info()["storage_alloc_restored"] == "false"
    expected = exercise(win)
    assert view(win, "i8").tolist() == stored(dtype="i8").tolist() == expected
    win.Free()
    assert not win
    win = allocate(128, hints(), 8)
    assert win.Get_info()["storage_alloc_restored"] == "true"
    assert view(win, "i8").tolist() == expected
    win.Free()


@case
def ranks_share_a_file_at_any_offsets():
    if rank == 0:
        Path("all").write_bytes(b"\xee" * 40)
    win = allocate(128, hints("all", offset=40 + 128 * rank), 8)
    expected = exercise(win)
    win.Free()
    assert stored("all")[:40].tolist() == [0xEE] * 40
    assert stored("all", "i8")[5:].reshape(ranks, 16)[rank].tolist() == expected


@case
def ranks_differ_in_size_unit_and_kind():
    size, unit = (0, 1) if rank == 2 else (3000 * (rank + 1), 3 + rank)
    win = allocate(size, hints() if rank else {}, unit)
    assert win.attrs[1:] == (size, unit) and win.flavor == MPI.WIN_FLAVOR_ALLOCATE
    assert win.Get_info()["alloc_type"] == ("storage" if rank else "memory")
    view(win)[:] = 0
    win.Fence()
    if rank < 2:
        win.Put(b"\7", 1 - rank, 900)
    win.Fence()
    assert np.flatnonzero(view(win)).tolist() == ([900 * unit] if size else [])
    win.Free()
    assert list(contents()) == ["part1"] and stored("part1")[3600] == 7


@case
def a_window_of_one_rank_leaves_the_heap_alone():
    for size in (100, 50 * PAGE):
        win = allocate(size, hints(f"{size}.{rank}"), comm=MPI.COMM_SELF)
        view(win)[:] = 3
        win.Free()
        later = [np.full(n, 9, "u1") for n in (size, size + PAGE, size + 3 * PAGE) * 5]
        assert later and stored(f"{size}.{rank}").tolist() == [3] * size


@case
def sync_writes_back_what_any_rank_put():
    win, twos = allocate(64 * PAGE, hints()), np.full(64 * PAGE, 2, "u1")
    view(win)[:] = 1
    win.Fence()
    win.Put(twos, right)
    win.Fence(MPI.MODE_NOSUCCEED)
    win.Lock(rank)
    win.Sync()
    win.Unlock(rank)
    assert disk_kind() == "tmpfs" or unwritten_kib(win.attrs[0]) == 0
    win.Free()
    assert set(stored()) == {2}


def disk_kind():
    device = Path().stat().st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}"
    lines = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    return next((line[line.index("-") + 1] for line in lines if line[2] == wanted), "")


@case
def a_factor_and_an_order_divide_the_window():
    size = 8 * PAGE + 24
    data = (np.arange(size) % 251).astype("u1")
    for order, kept in (("memory_first", data[6 * PAGE :]), ("storage_first", data[: 3 * PAGE])):
        name = f"{order}{rank}"
        win = allocate(size, hints(name, factor=0.25, order=order, offset=PAGE))
        win.Fence()
        win.Put(data, right)
        win.Fence()
        assert np.array_equal(view(win), data)
        win.Free()
        assert np.array_equal(stored(name)[PAGE:], kept)
    fill(size, hints("none", factor=0), 1)
    assert not Path("none").exists()


@case
def every_hint_can_be_read_back():
    given = hints(offset=PAGE, factor=0.5, order="storage_first", unlink="false", discard="true")
    given |= hints(striping_factor=2, striping_unit=1048576, file_perm="0600")
    given |= hints(access_style="read_mostly,random", reshape="false")
    win = allocate(4 * PAGE, given)
    assert given.items() <= dict(win.Get_info().items()).items()
    view(win)[:] = 4
    win.Free()
    assert Path(f"part{rank}").stat().st_mode & 0o777 == 0o600
    assert set(stored()[PAGE:]) == {4}


@case
def unlink_removes_the_file_and_memory_makes_none():
    for _ in range(2):
        win = allocate(100, hints("all", offset=100 * rank, unlink=" True "))
        assert Path("all").exists() and not view(win).any()
        view(win)[:] = 1
        win.Free()
        assert not contents()
    fill(100, hints() | {"alloc_type": "memory"}, 1)
    fill(100, {}, 1)
    assert not contents()


def check_shared(win, sizes, consecutive=True):
    assert win.flavor == MPI.WIN_FLAVOR_SHARED
    parts = [win.Shared_query(other)[0] for other in range(ranks)]
    assert [len(part) for part in parts] == sizes
    assert win.Shared_query(MPI.PROC_NULL)[0].address == parts[0].address
    if consecutive:
        assert np.diff([part.address for part in parts]).tolist() == sizes[:-1]
    win.Fence()
    np.frombuffer(parts[right], "u1")[-100:] = right + 1
    win.Fence()
    got = np.zeros(1, "u1")
    win.Get(got, left, sizes[left] - 1)
    win.Fence()
    assert got[0] == left + 1 and view(win)[-1] == rank + 1
    win.Free()


@case
def shared_windows_are_consecutive_in_one_file():
    sizes = [100] * ranks
    check_shared(allocate(100, hints("all", offset=7), shared=True), sizes)
    assert stored("all")[7:].tolist() == np.repeat(np.arange(ranks) + 1, 100).tolist()


@case
def shared_windows_may_have_a_file_for_each_rank():
    sizes = [PAGE * (other + 1) for other in range(ranks)]
    check_shared(allocate(sizes[rank], hints(), shared=True), sizes)
    assert stored()[-1] == rank + 1
    with refused("alloc_shared_noncontig", "INFO_VALUE"):
        allocate(100, hints(f"odd{rank}"), shared=True)
    apart = hints(f"odd{rank}", alloc_shared_noncontig="true")
    check_shared(allocate(100, apart, shared=True), [100] * ranks, consecutive=False)
    assert set(stored(f"odd{rank}")) == {rank + 1}


@case
def allocated_memory_is_attached_to_a_dynamic_window():
    if way == "direct":
        memory = storage.allocate_memory(PAGE, hints(offset=8))
        buffer = memory.buffer
    else:
        buffer = MPI.Alloc_mem(PAGE, MPI.Info.Create(hints(offset=8)))
    win = MPI.Win.Create_dynamic(comm=world)
    win.Attach(buffer)
    mine = bytes([rank + 1])
    address = world.allgather(MPI.Get_address(buffer))[right]
    win.Fence()
    win.Put(mine, right, address + 5)
    win.Fence(MPI.MODE_NOSUCCEED)
    if way == "direct":
        memory.evict()
        memory.persist()
        assert memory.buffer[5] == left + 1 and not memory.restored
    else:
        assert win.Get_info()["storage_alloc_filename"] == f"part{rank}"
        win.Lock(rank)
        win.Sync()
        win.Unlock(rank)
    assert disk_kind() == "tmpfs" or unwritten_kib(MPI.Get_address(buffer)) == 0
    win.Detach(buffer)
    win.Free()
    memory.free() if way == "direct" else MPI.Free_mem(buffer)
    assert np.flatnonzero(stored()).tolist() == [13] and stored()[13] == left + 1


@case
def shared_windows_keep_empty_parts_in_line():
    for shared in (False, True):
        allocate(0, hints("none"), shared=shared).Free()
    assert not contents()
    for owner in (0, ranks - 1):
        win = allocate(100 * (rank == owner), hints(f"all{owner}", offset=8), shared=True)
        parts = [win.Shared_query(other)[0] for other in range(ranks)]
        assert np.diff([part.address for part in parts]).tolist() == list(map(len, parts[:-1]))
        parts[owner][rank] = 5
        win.Free()
        assert stored(f"all{owner}")[8:].tolist() == [5] * ranks + [0] * (100 - ranks)


@case
def communicators_and_handles_are_told_apart():
    backwards = world.Split(0, -rank)
    for given in (hints(offset=24), {}, hints(f"other{rank}", offset=8), {}):
        win = allocate(64, given, 8, comm=backwards)
        view(win)[:] = 0
        mine = np.array([rank + 1])
        win.Fence()
        win.Put(mine, 0, 1 + rank)
        win.Fence()
        expected = [0, *range(1, ranks + 1)] if rank == ranks - 1 else [0]
        assert view(win, "i8").tolist() == expected + [0] * (8 - len(expected))
        assert way == "preloaded" or not hasattr(win, "handle")
        win.Free()
    backwards.Free()


@special
def threads_make_and_use_windows_at_once():
    def count(number, comm):
        for turn in range(3):
            win = allocate(16, hints(f"{number}.{rank}", offset=8 * number), 8, comm=comm)
            one, before = np.ones(1, "i8"), np.zeros(1, "i8")
            win.Lock(right)
            win.Fetch_and_op(one, before, right, 1)
            win.Unlock(right)
            win.Free()
            assert before[0] == turn

    comms = [world.Dup() for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(count, range(2), comms))
    assert stored(f"1.{rank}", "i8").tolist() == [0, 0, 3]


@case
def a_range_is_new_though_a_later_one_came_first():
    for expected in ("false", "true"):
        for start in (2 * PAGE, 0):
            win = allocate(100, hints("all", offset=start + 100 * rank))
            assert win.Get_info()["storage_alloc_restored"] == expected
            view(win)[:] = rank  # Rank 0's zeros are data too.
            win.Free()
        if rank == 0:  # A copy has no note of what was there.
            Path("copy").write_bytes(Path("all").read_bytes())
            Path("copy").rename("all")
        world.Barrier()


@case
def a_window_over_a_storage_window_syncs_it():
    if way == "direct":
        return
    below = allocate(16 * PAGE, hints())
    above = MPI.Win.Create(view(below)[PAGE:], comm=world)
    assert above.Get_info()["storage_alloc_filename"] == f"part{rank}"
    above.Lock(rank)
    view(above)[:] = 6
    above.Sync()
    above.Unlock(rank)
    assert disk_kind() == "tmpfs" or unwritten_kib(below.attrs[0]) == 0
    above.Free()
    below.Free()


@case
def unlink_spares_a_file_that_has_taken_the_name():
    win = allocate(100, hints(unlink="true"))
    world.Barrier()
    Path(f"part{rank}").unlink()
    Path(f"part{rank}").write_bytes(b"new")
    win.Free()
    assert stored().tobytes() == b"new"


@case
def one_ranks_bad_hint_is_refused_on_all():
    for bad, words in (
        ({"alloc_type": "disk"}, "alloc_type is 'disk'. It must be storage or memory"),
        (hints(offset=-1), "storage_alloc_offset is '-1'"),
        (hints(offset="4k"), "storage_alloc_offset is '4k'"),
        (hints(factor="nan"), "storage_alloc_factor is 'nan'"),
        (hints(factor=0.5, offset=8), "a multiple of"),
        (hints(order="last"), "storage_alloc_order is 'last'"),
        (hints(discard="yes"), "must be true or false"),
        (hints(striping_unit="big"), "striping_unit is 'big'"),
        (hints(ofset=8), "there is no hint storage_alloc_ofset"),
        ({"alloc_type": "storage"}, "there is no storage_alloc_filename"),
    ):
        with refused(words, "INFO_VALUE"):
            allocate(4 * PAGE, bad if rank == 1 else hints())


@case
def a_bad_path_is_refused():
    for path, words in (
        ("missing/file", "Create its folder"),
        (".", "Is a directory"),
        ("/dev/null", "neither a file nor a block device"),
        ("/dev/no-such-disk", "there is no device"),
    ):
        with refused(words, "BAD_FILE"):
            allocate(100, hints(path if rank == 1 else None))


@case
def a_short_file_is_refused():
    Path(f"part{rank}").write_bytes(b"x" * (50 if rank == 1 else 100))
    with refused("has 50 bytes, not the 100", "BAD_FILE"):
        allocate(100, hints())
    fill(100, hints("all", offset=100 * rank), 1)
    os.truncate("all", 100)
    if os.listxattr("all"):
        with refused("it is cut short", "BAD_FILE"):
            allocate(100, hints("all", offset=100 * rank))


@case
def files_of_other_sizes_are_refused_unless_reshaped():
    fill(100, hints("all", offset=100 * rank), rank + 1)
    if os.listxattr("all"):
        with refused("from a run with other sizes", "BAD_FILE"):
            allocate(60, hints("all", offset=60 * rank))
    with refused("other sizes", "BAD_FILE"):
        allocate(130, hints("all", offset=130 * rank))
    win = allocate(130, hints("all", offset=130 * rank, reshape="true"))
    assert rank or view(win).tolist() == [1] * 100 + [2] * 30
    win.Free()
    allocate(130, hints("all", offset=130 * rank)).Free()


@case
def sizes_are_noted_in_format_1():
    given, name = hints("all", offset=64 + 100 * rank), "user.hetstage.window.64"
    fill(100, given, 1)
    if not os.listxattr("all"):
        return
    digest = 0xCBF29CE484222325
    for byte in "".join(f"{64 + 100 * each} 100 0;" for each in range(ranks)).encode():
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    note = f"1 {100 * ranks} bytes of a job of {ranks} ranks, layout {digest:x}"
    assert os.getxattr("all", name).decode() == note
    for unknown in ("2" + note[1:], "1"):
        world.Barrier()
        os.setxattr("all", name, unknown.encode())
        with refused("a format that this hetstage does not know", "BAD_FILE"):
            allocate(100, given)
    allocate(100, given | {"storage_alloc_reshape": "true"}).Free()
    assert os.getxattr("all", name).decode() == note


@case
def ranges_that_overlap_are_refused():
    with refused("in use by another rank, window or job", "FILE_IN_USE"):
        allocate(100, hints("all", offset=99 * rank))


@case
def a_limit_on_file_sizes_is_no_signal():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 28, limits[1]))
    with refused("ulimit -f", "NO_SPACE"):
        allocate(1 << 29 if rank == 1 else 100, hints())
    if rank == 0:
        Path("all").write_bytes(b"header")
    with refused("ulimit -f", "NO_SPACE"):  # By then the others have lengthened the file.
        allocate(1 << 29 if rank == ranks - 1 else 100, hints("all", offset=PAGE * (rank + 1)))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@special
def a_shared_window_cannot_span_hosts():
    with refused("ranks are on several hosts", "INFO_VALUE"):
        allocate(PAGE, hints(), shared=True)


@special
def hosts_cannot_share_a_page():
    with refused("two hosts would share the page at byte 0", "INFO_VALUE"):
        allocate(100, hints("all", offset=100 * rank))
    fill(100, hints("all", offset=8 + PAGE * rank), rank + 1)
    assert stored("all")[8::PAGE].tolist() == [1, 2]


@special
def hosts_cannot_share_a_page_of_two_allocations():
    import pytest

    if rank == 0:
        first = storage.allocate_memory(100, hints("all"))
    world.Barrier()
    if rank == 1:
        with pytest.raises(ValueError, match="two hosts would share the page"):
            storage.allocate_memory(100, hints("all", offset=100))
    world.Barrier()
    if rank == 0:
        first.free()


@cramped
def a_full_disk_is_refused():
    os.chdir("../small")
    with refused("No space left on device", "NO_SPACE"):
        allocate(700 << 10, hints())
    with Path(f"part{rank}").open("wb") as sparse:
        sparse.truncate(2 << 20)
    with refused("No space left on device", "NO_SPACE"):
        allocate(2 << 20, hints())


@cramped
def a_read_only_file_is_refused():
    os.chdir("../frozen")
    with refused("Read-only file system. Make it writable", "ACCESS"):
        allocate(2, hints("kept", offset=2 * rank))


@cramped
def windows_may_be_larger_than_shared_memory():
    size = (70 << 20) + 8
    win = allocate(size, hints(unlink="true"), 8)
    assert exercise(win) == view(win, "i8")[:16].tolist()
    win.Free()
    check_shared(allocate(size, hints("all", unlink="true"), shared=True), [size] * ranks)


if __name__ == "__main__":
    from mpi4py import MPI

    from hetstage import storage

    way, world, home = sys.argv[1], MPI.COMM_WORLD, Path.cwd()
    rank, ranks = world.rank, world.size
    left, right = (rank - 1) % ranks, (rank + 1) % ranks
    EVERY_OTHER = MPI.LONG.Create_vector(2, 1, 2).Commit()
    passed = []
    for name in sys.argv[2:]:
        (home / name).mkdir(exist_ok=True)
        os.chdir(home / name)
        try:
            (CASES | CRAMPED | SPECIAL)[name]()
        except BaseException:
            traceback.print_exc()
            world.Abort(1)
        world.Barrier()
        passed.append(name)
    if rank == 0:
        (home / "passed.json").write_text(json.dumps(passed))
