import itertools

import numpy as np
import pytest
from manual import listings, page
from numpy.testing import assert_array_equal

from hetstage import PluginError, reorg, reorganize
from hetstage.arrays import layout as _layout
from hetstage.arrays import plugins

RECORDS = {
    "packed": np.dtype([("x", "f8"), ("id", "i4"), ("flag", "?")]),
    "padded": np.dtype([("flag", "u1"), ("x", "f8"), ("id", ">i2")], align=True),
    "nested": np.dtype([("at", [("x", "f4"), ("y", "f4")]), ("name", "U3"), ("t", "M8[s]")]),
    "sub-array": np.dtype([("v", "f8", (3,)), ("stress", "f4", (2, 3)), ("none", "i4", (0,))]),
    "one field": np.dtype([("x", "c16")]),
}


def sample(shape, dtype="f8"):
    dtype = np.dtype(dtype)
    array = np.zeros(shape, dtype)
    if dtype.names is None:
        array[...] = np.random.default_rng(dtype.num).integers(0, 120, array.shape).astype(dtype)
    for name in dtype.names or ():
        array[name] = sample(array[name].shape, dtype[name].base)
    return array


@pytest.mark.parametrize("layout", ["C", "F", *itertools.permutations(range(3))])
def test_orders(layout):
    array = sample((9, 70, 33))[::-1, 3:, ::2]
    result = reorganize(array, layout)
    assert_array_equal(result, array, strict=True)
    assert result.transpose(_layout.axis_order(layout, 3)).flags.c_contiguous


@pytest.mark.parametrize("array", [np.float32(3), [[1, 2], [3, 4]], np.ones((0, 4)), np.arange(5)])
def test_result_is_always_a_copy(array):
    result = reorganize(array, "C")
    assert_array_equal(result, np.asarray(array), strict=True)
    assert not np.shares_memory(result, array)


@pytest.mark.parametrize("threads", [None, 1, 3])
def test_large_array(threads):
    array = sample((130, 101, 99))
    assert_array_equal(reorganize(array, "F", threads=threads), array)


@pytest.mark.parametrize("shape", [(), (0,), (7,), (90, 131)])
@pytest.mark.parametrize("dtype", RECORDS.values(), ids=RECORDS)
def test_records_to_fields_and_back(dtype, shape):
    records = sample(shape, dtype).T
    fields = reorganize(records, "soa")
    assert tuple(fields) == dtype.names
    for name, array in fields.items():
        assert_array_equal(array, records[name], strict=True)
        assert array.flags.c_contiguous
    assert_array_equal(reorganize(fields, "F", out=np.empty_like(records, order="F")), records)


def test_dict_becomes_packed_records_or_new_fields():
    fields = {"x": sample((40, 50)).T, "id": sample((50, 40), "i2")}
    records = reorganize(fields, "F")
    assert records.dtype == np.dtype([("x", "f8"), ("id", "i2")])
    assert records.flags.f_contiguous
    for name, array in reorganize(fields, "soa").items():
        assert_array_equal(records[name], fields[name])
        assert_array_equal(array, fields[name])
        assert array.flags.c_contiguous and not np.shares_memory(array, fields[name])


def test_scattered_sub_arrays():
    records = sample((30, 20), RECORDS["sub-array"])
    fields = {name: np.empty_like(records[name], order="F") for name in records.dtype.names}
    assert reorganize(records, "soa", out=fields) is fields
    assert_array_equal(fields["stress"], records["stress"])
    assert_array_equal(reorganize(fields, "C", out=np.empty_like(records)), records)


def test_out_may_name_some_fields():
    records = sample(100, RECORDS["padded"])
    assert_array_equal(reorganize(records, "soa", out={"x": np.empty(100)})["x"], records["x"])


def test_out_may_have_gaps():
    array, whole = sample((30, 40)), np.full((32, 42), -1.0, order="F")
    reorganize(array, "F", out=whole[1:-1, 1:-1])
    assert_array_equal(whole, np.pad(array, 1, constant_values=-1))


def test_out_may_be_the_source():
    array = sample((300, 300))
    expected = array.copy()
    assert_array_equal(reorganize(array, "F", out=array.T), expected)


@pytest.mark.parametrize("as_dict", [False, True])
def test_fields_outside_a_view_are_kept(as_dict):
    records, whole = sample(5000, RECORDS["packed"]), np.ones(5000, RECORDS["packed"])
    source = records[["x", "flag"]]
    reorganize(reorganize(source, "soa") if as_dict else source, "C", out=whole[["x", "flag"]])
    assert_array_equal(whole[["x", "flag"]], source)
    assert (whole["id"] == 1).all()


@pytest.fixture
def plugin():
    yield reorg("trial")
    del plugins._defined["trial"]


def test_plugin_gets_a_copy_of_the_whole_array(plugin):
    @plugin
    def halve(block, box, shape):
        assert (box, shape, block.flags.c_contiguous) == (np.s_[0:6, 0:4], (6, 4), True)
        block /= 2
        return block[::2].astype("f4")

    array = sample((4, 6)).T
    expected = (array[::2] / 2).astype("f4")
    assert_array_equal(reorganize(array, "trial"), expected, strict=True)
    out = np.empty((3, 4), "f4", order="F")
    assert reorganize(array, "trial", out=out) is out
    assert_array_equal(out, expected)


def test_plugin_that_raises_shows_its_traceback(plugin):
    plugin(lambda block: 1 / 0)
    with pytest.raises(PluginError, match="ZeroDivisionError"):
        reorganize([1], "trial")


def test_example_in_the_manual():
    names = {}
    exec(listings(page("kernels"), "python")[0], names)
    assert_array_equal(names["f"], names["t"] + 1)
    assert_array_equal(names["fields"]["id"], range(5))


ONES = np.ones((2, 3))
PAIRS = np.ones(3, "f8,i4")


@pytest.mark.parametrize(
    ("array", "layout", "options", "error", "message"),
    [
        (ONES, "Z", {}, ValueError, "'Z'"),
        (ONES, (0, 1, 2), {}, ValueError, "has 3 axes"),
        (ONES, 3, {}, TypeError, "not a memory order"),
        (ONES, "soa", {}, ValueError, "no fields"),
        (ONES, "C", {"threads": 0}, ValueError, "threads is 0"),
        (ONES, "C", {"kernels": "cuda"}, ValueError, "no kernels named 'cuda'"),
        (ONES, "C", {"out": np.empty((3, 2))}, ValueError, "has shape"),
        (ONES, "C", {"out": np.empty((2, 3), "i8")}, TypeError, "nothing is cast"),
        (ONES, "C", {"out": np.broadcast_to(0.0, (2, 3))}, ValueError, "read-only"),
        (ONES, "F", {"out": np.empty((2, 3))}, ValueError, "not in layout 'F'"),
        (ONES, "C", {"out": []}, TypeError, "NumPy array"),
        (np.ones((1,) * 17), "C", {}, ValueError, "at most 16"),
        (np.array([None]), "C", {}, TypeError, "Python objects"),
        (np.zeros(3, "f8,O"), "soa", {}, TypeError, "Python objects"),
        (PAIRS, "soa", {"out": np.empty(3)}, TypeError, "dict of arrays"),
        (PAIRS, "soa", {"out": {"y": np.empty(3)}}, ValueError, "no field 'y'"),
        ({"f0": np.ones(3)}, "C", {"out": PAIRS}, ValueError, "has the fields"),
        ({}, "C", {}, ValueError, "no fields"),
    ],
)
def test_bad_arguments(array, layout, options, error, message):
    with pytest.raises(error, match=message):
        reorganize(array, layout, **options)


def test_no_mask_is_lost(plugin):
    @plugin
    def positive(block):
        return np.ma.masked_less(block, 0)

    assert reorganize([1, 2], "trial").tolist() == [1, 2]
    with pytest.raises(PluginError, match="masked elements"):
        reorganize([1, -2], "trial")
    with pytest.raises(TypeError, match="masked elements"):
        reorganize(positive(np.array([1, -2])), "F")
    assert reorganize(np.ma.array(np.ones(2, "i4,f8")), "soa")["f1"].tolist() == [1, 1]
