"""Local blocks, and lists of blocks, as one client sees them."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from stage.arrays import assert_same, ramp
from stage.harness import KIB, MIB, until_stats

import hetstage as hs

#: Rows of three doubles that make a block too large for a batch.
LARGE = 11_000


def put_blocks(stage, arrays, name="u", number=0):
    with stage.step(number) as step:
        for array in arrays:
            step.put_block(name, array)


def get_blocks(stage, name="u", number=0):
    return [stage.get(name, number, block=block) for block in stage.blocks(name, number)]


def assert_all_same(found, arrays):
    for one, array in zip(found, arrays, strict=True):
        assert_same(one, np.asarray(array))


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    counts=st.lists(st.sampled_from([0, 1, 7, 2500, 10_000, LARGE]), min_size=1, max_size=14),
    data=st.data(),
)
def test_any_box_of_a_block_or_of_all_is_numpys(shared, counts, data):
    orders = [data.draw(st.sampled_from("CF")) for _ in counts]
    arrays = [ramp(n, 3, start=k << 20).copy(orders[k]) for k, n in enumerate(counts)]
    with suppress(hs.MissingData):
        shared.delete("u")
    put_blocks(shared, arrays)
    whole, blocks = np.concatenate(arrays), shared.blocks("u")
    assert [(b.index, b.shape) for b in blocks] == list(enumerate(a.shape for a in arrays))
    assert_all_same([whole[block.box] for block in blocks], arrays)
    position = data.draw(st.integers(-len(arrays), len(arrays) - 1))
    for block, array in (None, whole), (position, arrays[position]), (blocks[0], arrays[0]):
        box = data.draw(npst.basic_indices(array.shape, allow_newaxis=True))
        for read in shared.get, shared.view:
            layout = data.draw(st.sampled_from("CF"))
            assert_same(read("u", box=box, block=block, layout=layout), np.asarray(array[box]))


@pytest.mark.parametrize("is_ragged", [False, True])
def test_blocks_in_large_batches_are_got_in_any_order(shared, is_ragged):
    arrays = [ramp(3000 + 90 * k, 3 + is_ragged * k % 2, start=k << 20) for k in range(40)]
    put_blocks(shared, arrays)
    for order in range(1, 40, 3), range(39, -1, -1), range(17, 40), range(40):
        shared.release("u", 0)  # It forgets the batches.
        assert_all_same([shared.get("u", block=k) for k in order], [arrays[k] for k in order])


def test_a_list_describes_each_block(shared):
    with shared.step(4) as step:
        step.put_block("cells", ramp(2, 3), attrs={"level": 2, "name": "é"})
        step.put_block("cells", np.empty((0, 0)))
        step.put_block("cells", ramp(LARGE, 3), attrs={"level": [1]})
    first, empty, large = blocks = shared.blocks("cells", 4)
    assert [b.attrs for b in blocks] == [{"level": 2, "name": "é"}, {}, {"level": [1]}]
    assert [b.box for b in blocks] == [np.s_[0:2, 0:3], np.s_[2:2, 0:0], np.s_[2 : 2 + LARGE, 0:3]]
    assert first.task.startswith("client ") and (first.rank, empty.index) == (0, 1)
    info = shared.info("cells", 4)
    assert (info.local, info.shape, info.dtype) == (True, (2 + LARGE, 3), large.dtype)
    assert info.hosts == [first.host, large.host] and info.blocks == [first.box, large.box]
    assert shared.variable("cells").shape == info.shape
    assert pickle.loads(pickle.dumps(blocks)) == blocks and len(set(blocks)) == 3


@pytest.mark.parametrize("odd", [(2, 4), (LARGE, 4), (2, 0)])
def test_blocks_that_differ_in_other_extents_are_got_one_by_one(shared, odd):
    arrays = [ramp(5, 3), ramp(*odd), ramp(1, 3, start=9)]
    put_blocks(shared, arrays)
    assert_all_same(get_blocks(shared), arrays)
    assert [block.box for block in shared.blocks("u")] == [None] * 3
    for call in shared.get, shared.view, shared.info:
        with pytest.raises(ValueError, match=r"'u' step 0: .*no one array.*`blocks`"):
            call("u")


def test_single_values_join_as_rows(shared):
    put_blocks(shared, [1.5, 2.5, np.array([3.0, 4.0])])
    put_blocks(shared, [7], "one")
    assert_all_same(get_blocks(shared) + get_blocks(shared, "one"), [1.5, 2.5, [3.0, 4.0], 7])
    assert shared.get("u").tolist() == [1.5, 2.5, 3, 4] and shared.get("one").tolist() == [7]


@pytest.mark.parametrize("rows", [5, LARGE * 3])
def test_fields_halos_and_out_work_on_a_block(shared, rows):
    x = np.arange(float(rows))
    put_blocks(
        shared, [{"x": -x, "id": np.arange(rows, dtype="i2")}, {"x": x, "id": x.astype("i2")}]
    )
    assert_same(shared.get("u", block=1, field="x"), x)
    assert_same(shared.view("u", block=0, layout="soa")["x"], -x)
    assert_same(shared.get("u", field="x", box=np.s_[1:], halo=1), np.concatenate([-x, x]))
    around = shared.get("u", block=1, field="x", box=np.s_[:2], halo=1, periodic=True)
    assert around.tolist() == [rows - 1, 0, 1, 2]
    out = np.zeros(2 * rows, shared.info("u").dtype)[::2]
    assert shared.get("u", block=1, out=out) is out and (out["x"] == x).all()
    with pytest.raises(ValueError, match="no field 'y'"):
        shared.get("u", block=1, field="y")
    with pytest.raises(IndexError, match="out of bounds"):
        shared.get("u", block=1, box=rows)


def test_many_blocks_in_any_order_come_from_the_right_batches(shared):
    arrays = [ramp(1 + k % 7, 200 + k % 3, start=k << 12) for k in range(400)]
    with shared.step(0) as step:
        buffer = np.empty(7 * 202)
        for array in arrays:  # The buffer is the program's again at once.
            (reused := buffer[: array.size].reshape(array.shape))[...] = array
            step.put_block("u", reused)
            step.put_block("v", -reused)
    blocks = shared.blocks("u")
    for k in np.random.default_rng(0).permutation(400):
        assert_same(shared.get("u", block=blocks[k]), arrays[k])
        assert_same(shared.view("v", block=blocks[k]), -arrays[k])


def test_threads_may_share_a_step(shared):
    with shared.step(0) as step, ThreadPoolExecutor(4) as pool:
        put = lambda k: step.put_block("u", np.full(k % 5 * LARGE, k), attrs={"k": k})  # noqa: E731
        list(pool.map(put, range(100)))
    found = {b.attrs["k"]: shared.get("u", block=b) for b in shared.blocks("u")}
    assert_all_same([found[k] for k in range(100)], [np.full(k % 5 * LARGE, k) for k in range(100)])


def test_ordinary_puts_are_listed_with_their_boxes(shared):
    field = ramp(6, 40)
    shared.put("u", np.zeros((2, 40)), box=np.s_[4:], shape=(6, 40), attrs={"t": 1})
    for box in np.s_[4:], np.s_[4:4], np.s_[:4], np.s_[4:4]:
        shared.put("u", field[box], box=box, shape=(6, 40))
    blocks = shared.blocks("u")
    assert [b.box[0] for b in blocks] == [np.s_[4:6], np.s_[0:4], np.s_[4:4]]
    assert [(b.index, b.attrs) for b in blocks] == [(k, {"t": 1}) for k in range(3)]
    assert_all_same(get_blocks(shared), [field[b.box] for b in blocks])
    assert_same(shared.get("u", block=0, box=np.s_[-1, ::2]), field[5, ::2])
    shared.put("one", 5.0)
    assert shared.blocks("one")[0].box == () and shared.get("one", block=0) == 5


def test_a_list_that_has_gone_stale_gives_no_other_data(service, connect):
    writer, reader = connect(service), connect(service)
    put_blocks(writer, [[1], [2], np.ones(LARGE * 3, int)])
    old = reader.blocks("u")
    assert reader.get("u", block=0) == 1
    writer.delete("u")
    put_blocks(writer, [[3, 4], np.zeros(LARGE * 3, int)])
    with pytest.raises(hs.MissingData, match="has put no block with index 2"):
        reader.get("u", block=old[2])
    assert reader.get("u", block=0).tolist() == [3, 4] == reader.get("u", block=old[0]).tolist()
    put_blocks(connect(service), [[5]])
    assert reader.get("u", block=-1) == 5 and len(reader.blocks("u")) == 3


@pytest.mark.parametrize("call", ["get", "view"])
def test_a_reader_that_only_gets_a_block_sees_that_the_step_is_replaced(service, connect, call):
    writer, reader = connect(service), connect(service)
    put_blocks(writer, [[0], [0]])
    block, read = reader.blocks("u")[1], getattr(reader, call)
    for version in range(3):
        assert read("u", block=block) == version
        writer.delete("u")
        put_blocks(writer, [[0], [version + 1]])
    writer.delete("u")
    with pytest.raises(hs.MissingData, match="deleted"):
        read("u", block=block)


def test_mistakes_are_refused_and_lose_nothing(shared):
    with shared.step(0, ["u", "v"]) as step:
        step.put_block("u", ramp(2, 3))
        with pytest.raises(TypeError, match="earlier blocks of 'u' have dtype"):
            step.put_block("u", np.ones((2, 3), "i1"))
        with pytest.raises(ValueError, match="have 2 dimensions, not 1"):
            step.put_block("u", ramp(3))
        with pytest.raises(ValueError, match="open only for"):
            step.put_block("w", ramp(3))
    with pytest.raises(ValueError, match="has ended"):
        step.put_block("u", ramp(2, 3))
    with pytest.raises(ValueError, match="has put its local blocks of the step already"):
        put_blocks(shared, [ramp(1, 3)])
    with pytest.raises(ValueError, match="both local blocks and ordinary puts"):
        shared.put("u", ramp(1, 3), box=np.s_[:1, :3])
    with pytest.raises(ValueError, match="both local blocks and ordinary"), shared.step(0) as step:
        step.put_block("v", ramp(3))
        step.put("v", ramp(3))
    with suppress(KeyError), shared.step(0) as step:
        step.put_block("w", ramp(3))
        step.put_block("w", ramp(LARGE * 3))
        raise KeyError
    assert shared.variables() == ["u"]
    assert_all_same(get_blocks(shared), [ramp(2, 3)])
    for block, error in (1, IndexError), (-2, IndexError), (True, TypeError), (0.0, TypeError):
        with pytest.raises(error, match="block"):
            shared.get("u", block=block)


def test_blocks_must_agree_on_their_units_and_axes(shared):
    def labelled(units, dims=("y", "x")):
        return xr.DataArray(ramp(2, 2), dims=dims, attrs={"units": units})

    put_blocks(shared, [labelled("m")] * 2)
    assert (
        shared.info("u").attrs == shared.blocks("u")[1].attrs == {"units": "m", "dims": ["y", "x"]}
    )
    for other in labelled("km"), labelled("m", ("x", "y")):
        with pytest.raises(ValueError, match="other blocks have"):
            put_blocks(shared, [labelled("m"), other], "v")


def test_blocks_spill_and_all_their_memory_is_freed(serve, connect, tmp_path):
    stage = connect(serve(memory="2MiB", spill=tmp_path))
    before = stage.stats()["metadata_bytes"]
    arrays = [ramp(KIB * (1 + k % 10), start=k << 20) for k in range(150)]
    put_blocks(stage, arrays)
    assert stage.stats()["spilled_bytes"] > 2 * MIB
    assert_all_same(get_blocks(stage), arrays)
    assert_same(stage.get("u", box=np.s_[::1001]), np.concatenate(arrays)[::1001])
    stage.delete("u")
    until_stats(stage, resident_bytes=0, spilled_bytes=0)
    assert stage.stats()["metadata_bytes"] < before + 32 * KIB
