"""The rest of the C API: leases, requests, steps, and who is connected."""

import ctypes as ct
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from native import abi
from native.abi import Array, Client, Placement, Refused, Selection, as_numpy, call, describe, made
from numpy.testing import assert_array_equal
from persistent.services import Service
from stage.harness import until

import hetstage as hs

GRID = np.arange(60 * 80.0).reshape(60, 80)


def put_in_quarters(stage, name, array):
    for part in range(4):
        box = hs.decompose(array.shape, 4, part)
        stage.put(name, array[box].copy("CF"[part % 2]), box=box, shape=array.shape)


@pytest.mark.parametrize("flags", [0, abi.TCP])
def test_a_reservation_is_filled_in_place(service, stage, flags):
    like = Array(ndim=2, dtype="f8", shape=GRID.shape, layout="F")
    with Client(service.address, flags=flags) as c:
        call("lease_free", c.begin("reserve", "taken back", like))
        lease = c.begin("reserve", "u", like, Placement(attrs='{"t": 2}'))
        place = as_numpy(call("lease_array", lease))
        assert place.flags.f_contiguous
        place[...] = GRID
        call("commit", lease)
        with pytest.raises(Refused, match=r"^ARGUMENT: commit 'u' step 0: .*only once"):
            call("commit", lease)
        call("lease_free", lease)
    assert stage.variables() == ["u"]
    assert stage.info("u").attrs == {"t": 2}
    assert_array_equal(stage.get("u"), GRID)


def test_a_view_is_in_place_and_outlives_everything(c, stage):
    stage.put("u", GRID)
    whole = c.begin("view", "u", None)
    part = c.begin("view", "u", Array(dtype="f8"), Selection(ndim=2, start=(2, 3), count=(4, 5)))
    with pytest.raises(Refused, match=r"^TYPE: view 'u'"):
        c.begin("view", "u", Array(dtype="f4"))
    call("delete_all", c.handle, "u")
    c.close()
    stage.put("v", -GRID)
    seen = [as_numpy(call("lease_array", lease)) for lease in (whole, part)]
    assert np.shares_memory(*seen)
    assert_array_equal(seen[0], GRID)
    assert_array_equal(seen[1], GRID[2:6, 3:8])
    call("lease_free", whole)
    call("lease_free", part)
    stage.delete("v")
    until(lambda: stage.stats()["resident_bytes"] == 0)


@pytest.mark.parametrize("field", [None, "y"])
def test_views_and_reads_of_several_blocks(c, stage, field):
    records = np.rec.fromarrays([GRID.astype("i2"), -GRID], names="x,y").view(np.ndarray)
    put_in_quarters(stage, "u", records if field else -GRID)
    what, expected = Selection(ndim=2, start=(5, 7)), -GRID[5:, 7:]
    view = c.begin("view", "u", Array(layout="F", field=field), what)
    assert as_numpy(call("lease_array", view)).flags.f_contiguous
    assert_array_equal(as_numpy(call("lease_array", view)), expected)
    call("lease_free", view)

    lease = c.begin("read", "u", Array(field=field), what)
    about = Array.from_address(call("lease_array", lease))
    assert (about.dtype, about.shape[:2], about.data) == (b"<f8", [55, 73], None)
    piece, at, index = ct.c_void_p(), ct.POINTER(ct.c_int64)(), 0
    gathered = np.zeros_like(expected)
    while call("lease_piece", lease, index, ct.byref(piece), ct.byref(at)) == abi.OK:
        block, index = as_numpy(piece.value), index + 1
        gathered[at[0] :, at[1] :][: block.shape[0], : block.shape[1]] += block
    assert index == 4
    assert_array_equal(gathered, expected)
    out = np.zeros_like(expected)
    call("lease_copy", lease, describe(out, field=field))
    assert_array_equal(out, expected)
    call("lease_free", lease)


def test_requests(c):
    out = np.zeros_like(GRID)
    getting = c.begin("get_async", "soon", describe(out))
    assert call("test", ct.byref(getting)) == abi.PENDING
    putting = c.begin("put_async", "soon", describe(GRID))
    until(lambda: call("test", ct.byref(putting)) == abi.OK)
    assert call("wait", ct.byref(getting)) == abi.OK
    assert not putting and not getting
    assert call("wait", ct.byref(getting)) == abi.OK
    assert_array_equal(out, GRID)


def test_requests_that_fail(c):
    out = describe(np.zeros(3))
    late = c.begin("get_async", "never", out, timeout=0.01)
    with pytest.raises(Refused, match=r"^TIMEOUT: get 'never' step 0: .*nobody has put"):
        call("wait", ct.byref(late))
    cancelled, orphan = c.begin("get_async", "never", out), c.begin("get_async", "never", out)
    with pytest.raises(Refused, match=r"^CANCELLED: get 'never'"):
        call("cancel", ct.byref(cancelled))
    c.close()
    with pytest.raises(Refused, match=r"^UNAVAILABLE: .*closed"):
        call("wait", ct.byref(orphan))
    assert not late and not cancelled and not orphan


def test_a_borrowed_put_is_copied_only_when_wanted(c, stage):
    until(lambda: stage.stats()["resident_bytes"] == 0)  # Earlier clients have left.
    buffer = GRID.copy()
    loan = c.begin("put_borrowed", "u", describe(buffer))
    assert made("stat", c.handle, "resident_bytes", kind=ct.c_int64).value == 0
    assert call("test", ct.byref(loan)) == abi.PENDING
    call("wait", ct.byref(loan))
    buffer[...] = 0
    assert_array_equal(stage.get("u"), GRID)
    resident = made("stat", c.handle, "resident_bytes", kind=ct.c_int64).value
    assert resident == stage.stats()["resident_bytes"] > 0
    with pytest.raises(Refused, match=r"^ARGUMENT: .*one of: .*resident_bytes"):
        made("stat", c.handle, "bytes")


def test_closing_finishes_puts(c, stage):
    buffer = GRID.copy()
    requests = [c.begin(how, how, describe(buffer)) for how in ("put_async", "put_borrowed")]
    c.close()
    buffer[...] = 0
    for name, request in zip(("put_async", "put_borrowed"), requests, strict=True):
        assert_array_equal(stage.get(name), GRID)
        assert call("wait", ct.byref(request)) == abi.OK


def test_steps(service, c):
    with Client(service.address) as writer:
        for step in (0, 2, 3, 7):
            writer.put("a", GRID, step)
            if step != 3:
                writer.put("b", GRID, step)
        steps = c.steps("a", "b", timeout=0)
        assert [next(steps) for _ in range(3)] == [0, 2, 7]
        with pytest.raises(Refused, match=r"^TIMEOUT: steps of 'a', 'b': "):
            next(steps)
        call("finish", writer.handle, "a")
        assert list(c.steps("a", flags=1)) == [7]
    assert made("latest", c.handle, "a", kind=ct.c_int64).value == 7
    assert made("latest", c.handle, "none", kind=ct.c_int64).value == -1
    names = made("variables", c.handle, kind=ct.POINTER(ct.c_char_p))
    assert names[:3] == [b"a", b"b", None]
    call("names_free", names)


def test_reading_ahead_never_gives_another_box_or_a_deleted_step(service, c):
    with Client(service.address) as writer:
        for step in range(60):
            writer.put("long", np.arange(4) + 10 * step, step)
    for step in c.steps("long"):
        first = 2 if step % 15 == 14 else 1
        if step == 42:
            call("delete", c.handle, "long", step)
            with pytest.raises(Refused, match=r"^MISSING: .*deleted"):
                c.get("long", np.zeros(2, int), step, start=[first])
        else:
            assert c.get("long", np.zeros(2, int), step, start=[first])[0] == first + 10 * step
    assert step == 59


def test_info(c, stage):
    attrs = '\ufeff{"t":\t0.5,\r\n"dims": ["y", "x"], "name": "caf\\u00e9 \\ud835\\udc65"}'
    c.put("u", GRID[:9], global_shape=GRID.shape, attrs=attrs)
    c.put("u", GRID[20:], start=(20, 0), global_shape=GRID.shape, attrs='{"t": 2, "d": [1, -2e3]}')
    info = abi.Info.from_address(made("info", c.handle, "u", 0, 0).value)
    assert (info.dtype, info.element_bytes, info.shape[: info.ndim]) == (b"<f8", 8, [60, 80])
    assert (info.complete, info.blocks) == (0, 2)
    assert (info.block_starts[:4], info.block_counts[:4]) == ([0, 0, 20, 0], [9, 80, 40, 80])
    hosts = (ct.c_char_p * 2).from_address(info.block_hosts)
    assert [host.decode() for host in hosts] == stage.info("u").hosts
    assert made("info_numbers", info, "t", 1, kind=ct.c_double).value == 2
    assert made("info_numbers", info, "d", 2, kind=ct.c_double * 2)[:] == [1, -2000]
    assert made("info_text", info, "name", kind=ct.c_char_p).value.decode() == "café \U0001d465"
    assert made("info_text", info, "dims", kind=ct.c_char_p).value == b'["y", "x"]'
    with pytest.raises(Refused, match=r"^TYPE: attribute 'd': .*not 1 number"):
        made("info_numbers", info, "d", 1)
    with pytest.raises(Refused, match=r"^MISSING: attribute 'e'"):
        made("info_text", info, "e")
    call("info_free", info)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=40)
@given(value=JSON, escape=st.booleans())
def test_attrs_are_pythons_json(c, stage, value, escape):
    c.put("u", np.zeros(1), attrs=json.dumps({"a": value}, ensure_ascii=escape, indent=1))
    info = abi.Info.from_address(made("info", c.handle, "u", 0, 0).value)
    assert info.attrs.decode() == json.dumps(stage.info("u").attrs) == json.dumps({"a": value})
    call("info_free", info)
    stage.delete("u")


def test_a_group_with_no_shape_is_complete_when_all_have_moved_on(service, stage):
    ranks = [Client(service.address, rank=rank, ranks=2, group="job 7") for rank in range(2)]
    for rank, c in enumerate(ranks):
        c.put("shapeless", GRID[30 * rank :][:30], start=(30 * rank, 0))
    ranks[0].close()
    assert stage.latest("shapeless") is None
    ranks[1].close()
    assert_array_equal(stage.get("shapeless"), GRID)


def test_failing_tells_the_readers(service, c):
    writer = Client(service.address)
    writer.put("doomed", GRID)
    call("fail", writer.handle, "the solver diverged.")
    steps = c.steps("doomed")
    assert next(steps) == 0
    with pytest.raises(Refused, match=r"^PEER_FAILED: .*failed: the solver diverged\. "):
        next(steps)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"rank": 2, "ranks": 2, "group": "g"}, "no rank 2 of 2"),
        ({"group": "g"}, "no rank 0 of 0"),
        ({"rank": 1, "ranks": 2}, "Give `broadcast`"),
        ({"flags": 64}, "flag 64"),
    ],
)
def test_bad_options(service, options, error):
    with pytest.raises(Refused, match=f"^ARGUMENT: connect.*{error}"):
        Client(service.address, **options)


def test_no_service(tmp_path, monkeypatch):
    monkeypatch.delenv("HETSTAGE_ADDRESS", raising=False)
    with pytest.raises(Refused, match=r"^UNAVAILABLE: .*HETSTAGE_ADDRESS is not set"):
        made("connect", None, None, 0)
    with pytest.raises(Refused, match=r"^UNAVAILABLE: .*no service has run in this folder"):
        made("connect", str(tmp_path), None, 0)


def test_a_task_started_by_the_wrong_mpiexec(service, monkeypatch):
    for name, value in {"ADDRESS": service.address, "TASK": "sim", "RANK": 0, "RANKS": 3}.items():
        monkeypatch.setenv(f"HETSTAGE_{name}", str(value))
    with pytest.raises(Refused, match=r"^WORKFLOW: .*started with 3 ranks, but .* counts 1"):
        Client("", ranks=1)
    Client("", ranks=1, flags=abi.OUTSIDE).close()


@pytest.mark.parametrize("name", abi.SIGNATURES)
def test_null_and_zero_abort_nothing(name, monkeypatch):
    monkeypatch.delenv("HETSTAGE_ADDRESS", raising=False)
    result, *kinds = abi.SIGNATURES[name]
    arguments = [None if kind in "spv" else 0 for kind in kinds]
    if result == "i" and name not in ("close", "fail", "set_error"):
        with pytest.raises(Refused, match=r"^ARGUMENT: "):
            call(name, *arguments)
    elif kinds and result != "s":
        assert not call(name, *arguments)
    else:
        assert call(name, *arguments) is not None


def test_threads_share_a_stage_but_not_their_errors(c):
    failed = threading.Barrier(4)

    def work(index):
        for step in range(20):
            c.put(f"t{index}", GRID + step + index, step)
            assert_array_equal(c.get(f"t{index}", np.zeros_like(GRID), step), GRID + step + index)
        with pytest.raises(Refused):
            c.get(f"t{index}", np.zeros(1))
        failed.wait(30)
        return call("last_error")[:8]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [b"get 't%d'" % index for index in range(4)]


def test_a_promise_of_one_thread_lets_the_service_see_that_no_step_can_come(service):
    with Client(service.address, flags=abi.ONE_THREAD) as c:
        c.put("own", GRID)
        assert list(c.steps("own")) == [0]


def test_full_staging():
    with (
        hs.serve(memory="4MiB", spill=False) as small,
        Client(small.address) as c,
        pytest.raises(Refused, match=r"^FULL: put 'u' step 0: "),
    ):
        c.put("u", np.zeros(8 << 20, "u1"))


def test_a_stage_outlasts_the_crash_of_a_persistent_service(tmp_path):
    lasting = Service(tmp_path / "stage")
    try:
        with Client(lasting.start().path) as c:
            loan = c.begin("put_borrowed", "u", describe(GRID))
            assert call("test", ct.byref(loan)) == abi.OK  # It has been copied at once.
            lasting.crash()
            assert_array_equal(c.get("u", np.zeros_like(GRID)), GRID)
    finally:
        lasting.destroy()


def test_ten_thousand_requests_wait_without_a_thread_each(c):
    threads, out = Path("/proc/self/task"), np.zeros((10_000, 1))
    before = len(list(threads.iterdir()))
    requests = [
        c.begin("get_async", "many", describe(cell), Selection(start=[index]))
        for index, cell in enumerate(out)
    ]
    assert len(list(threads.iterdir())) - before <= 2
    c.put("many", np.arange(10_000.0))
    assert {call("wait", ct.byref(request)) for request in requests} == {abi.OK}
    assert_array_equal(out[:, 0], np.arange(10_000))


@pytest.mark.parametrize("look", ["close", "finish", "wait"])
def test_a_failed_put_is_reported_once(service, stage, look):
    writer, wrong = Client(service.address), describe(GRID.astype("f4"))
    writer.put(name := f"failed {look}", GRID)
    request = writer.begin("put_async", name, wrong)
    arguments = {"close": [writer.handle], "finish": [writer.handle, name]}
    with pytest.raises(Refused, match=rf"^ARGUMENT: .*'{name}' step 0.*has dtype"):
        call(look, *arguments.get(look, [ct.byref(request)]))
    if look != "close":
        writer.close()
    with pytest.raises(hs.PeerFailed) if look == "close" else nullcontext():
        assert list(stage.steps(name)) == [0]
    with pytest.raises(Refused, match="has dtype") if look != "wait" else nullcontext():
        call("wait", ct.byref(request))


@pytest.mark.parametrize("rows", [1, 600])
def test_a_write_after_a_commit_changes_nothing_in_staging(c, stage, rows):
    ones = np.ones((rows, 80))
    lease = c.begin("reserve", "kept", describe(ones))
    block = as_numpy(call("lease_array", lease))
    block[...] = 1
    call("commit", lease)
    assert_array_equal(block, ones)
    block[...] = 2
    assert_array_equal(stage.get("kept"), ones)
    call("lease_free", lease)
    stage.delete("kept")
    c.put("kept", 3 * ones)
    assert_array_equal(stage.get("kept"), 3 * ones)


def test_whole_steps(service, stage):
    names = (ct.c_char_p * 2)(b"field", b"dt")
    c = Client(service.address)

    def latest():
        return made("latest_of", c.handle, names, 2, kind=ct.c_int64).value

    for step, ending in enumerate(["end_step", "abort_step"]):
        call("begin_step", c.handle, step, names if step else None, 2)
        with pytest.raises(Refused, match=rf"^ARGUMENT: .*step {step} is still open"):
            call("begin_step", c.handle, 9, None, 0)
        request = c.begin("put_async", "field", describe(GRID), step=step)
        c.put("dt", np.ones(1), step)
        assert latest() == step - 1
        call(ending, c.handle)
        assert latest() == 0
        with suppress(Refused):  # The abort may have cancelled it.
            assert call("test", ct.byref(request)) == abi.OK
    assert_array_equal(stage.get("field", timeout=0), GRID)
    with pytest.raises(Refused, match=r"^ARGUMENT: end_step: no step is open"):
        call("end_step", c.handle)
    call("begin_step", c.handle, 1, None, 0)
    c.put("field", GRID, 1)
    with pytest.raises(Refused, match=r"^ARGUMENT: close: step 1 was still open"):
        c.close()
    assert stage.latest("field") == 0


def test_local_blocks(c, stage):
    parts = [GRID[:2], np.asfortranarray(GRID[2:]), GRID[:0]]
    with pytest.raises(Refused, match=r"^ARGUMENT: put_block 'u' step 3: .*is not open"):
        call("put_block", c.handle, "u", 3, describe(GRID), None, abi.FOREVER)
    call("begin_step", c.handle, 3, None, 0)
    for part, attrs in zip(parts, ['{"level": 2}', None, None], strict=True):
        call("put_block", c.handle, "u", 3, describe(part), attrs, abi.FOREVER)
    call("end_step", c.handle)
    assert_array_equal(stage.get("u", 3), GRID)

    listed = made("blocks", c.handle, "u", 3, abi.FOREVER, kind=ct.POINTER(abi.BlockList))
    blocks = ct.cast(listed[0].blocks, ct.POINTER(ct.POINTER(abi.BlockInfo)))[: listed[0].count]
    found = [(b[0].index, b[0].start[0], tuple(b[0].shape[:2]), b[0].attrs) for b in blocks]
    assert found == [
        (0, 0, (2, 80), b'{"level": 2}'),
        (1, 2, (58, 80), b"{}"),
        (2, 60, (0, 80), b"{}"),
    ]
    assert made("block_numbers", blocks[0], "level", 1, kind=ct.c_double).value == 2
    with pytest.raises(Refused, match=r"^MISSING: .*no such attribute"):
        made("block_numbers", blocks[1], "level", 1, kind=ct.c_double)
    call("blocks_free", listed)

    out = np.zeros((3, 4))
    call("get_block", c.handle, "u", 3, 1, describe(out), Selection(start=(1, 5)), abi.FOREVER)
    assert_array_equal(out, GRID[3:6, 5:9])
    lease = made("view_block", c.handle, "u", 3, 0, None, None, abi.FOREVER)
    assert_array_equal(as_numpy(call("lease_array", lease)), GRID[:2])
    call("lease_free", lease)
    for position, what in (3, None), (0, Selection(start=(0, 0))), (0, None):
        with pytest.raises(Refused, match=r"^BOUNDS: get_block 'u' step 3"):
            call("get_block", c.handle, "u", 3, position, describe(out), what, abi.FOREVER)
