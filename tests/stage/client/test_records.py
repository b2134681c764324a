"""Arrays of structs, structs of arrays and single fields."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from stage.arrays import (
    NESTED,
    PADDED,
    RECORDS,
    SUBARRAY,
    assert_same,
    fresh_name,
    indexed,
    is_dense_in,
    noise,
    pick,
    put_tiled,
    random_index,
    random_shape,
    random_tiling,
    restrided,
    scattered,
)

import hetstage as hs
from hetstage.arrays.dtypes import SMALL_FLOATS

TITLED = np.dtype([(("Mass in kg", "m"), "f8"), ("größe \"'", "i1")])
UNION = np.dtype({"names": ["word", "low"], "formats": ["u4", "u2"], "offsets": [0, 0]})
WITH_EMPTY_FIELD = np.dtype([("none", "f4", (0,)), ("x", "i2")])
WIDE = np.dtype([(f"f{n}", ["u1", "f4", "f8"][n % 3]) for n in range(70)])


def check_fields(rng, stage, name, array):
    index = random_index(rng, array.shape)
    expected, names = indexed(array, index), array.dtype.names
    for read in stage.get, stage.view:
        fields = read(name, box=index, layout="soa")
        assert tuple(fields) == names
        for field in names:
            assert_same(fields[field], expected[field])
            assert fields[field].flags.writeable == (read == stage.get)
            assert read == stage.view or fields[field].flags.c_contiguous
        field = pick(rng, names)
        one = read(name, box=index, field=field, layout=pick(rng, ["C", "F", "soa"]))
        assert_same(one, expected[field])
    outs = {f: scattered(rng, expected[f].shape, expected[f].dtype) for f in reversed(names)}
    stage.get(name, box=index, out={field: out for field, (out, _) in outs.items()})
    for field, (out, margins_untouched) in outs.items():
        assert_same(out, expected[field])
        assert margins_untouched()
    assert_same(stage.get(name, box=index, field=field, out=out), expected[field])


@pytest.mark.parametrize("dtype", [*RECORDS, TITLED, UNION, WITH_EMPTY_FIELD, WIDE])
def test_records_come_apart_under_every_policy(any_policy, dtype):
    rng = np.random.default_rng(0)
    for ndim in 0, 1, 2, 3:
        name, array = fresh_name(), noise(rng, random_shape(rng, ndim, 10_000), dtype)
        put_tiled(rng, any_policy, name, array)
        assert any_policy.info(name).dtype == dtype
        check_fields(rng, any_policy, name, array)


def test_records_come_apart_on_every_vector_path(shared, any_isa):
    rng = np.random.default_rng(1)
    for dtype in RECORDS:
        name, array = fresh_name(), noise(rng, (20_011,), dtype)
        put_tiled(rng, shared, name, array)
        check_fields(rng, shared, name, array)


def test_a_dict_of_arrays_is_put_as_packed_records(shared, any_isa):
    rng = np.random.default_rng(2)
    for dtype in [*RECORDS[:2], NESTED, WIDE, np.dtype([("only", "f4")])] * 3:
        name, array = fresh_name(), noise(rng, random_shape(rng, rng.integers(4), 20_000), dtype)
        for tile in random_tiling(rng, array.shape):
            block = indexed(array, tile)
            if rng.random() < 0.8:
                block = {field: restrided(rng, block[field]) for field in dtype.names}
            shared.put(name, block, box=tile, shape=array.shape)
        assert_same(shared.get(name), array)


def test_further_axes_of_a_dicts_arrays_are_their_fields_own(any_policy):
    rng = np.random.default_rng(4)
    for dtype, ndim in itertools.product([SUBARRAY, WITH_EMPTY_FIELD], range(3)):
        name, array = fresh_name(), noise(rng, random_shape(rng, ndim, 5000), dtype)
        for tile in random_tiling(rng, array.shape):
            block = {field: restrided(rng, indexed(array, tile)[field]) for field in dtype.names}
            any_policy.put(name, block, box=tile, shape=array.shape)
        assert_same(any_policy.get(name), array)


def test_arrays_that_share_no_axis_are_one_record(any_policy):
    rng = np.random.default_rng(5)
    shapes = {"w": (700, 900), "b": (900,), "count": ()}
    arrays = {key: noise(rng, shape, ml_dtypes.bfloat16) for key, shape in shapes.items()}
    for step in range(3):  # So that a policy makes replicas.
        any_policy.put(name := "one record", arrays, step)
        assert any_policy.info(name, step).shape == ()
        for found in any_policy.get(name, step, layout="soa"), hs.reorganize(arrays, "C"):
            for key, array in arrays.items():
                assert_same(found[key], array)
    any_policy.delete(name)


def test_small_floats_are_not_taken_for_each_other_or_for_bytes(shared):
    dtypes = [*(np.dtype(name) for name in sorted(SMALL_FLOATS)), np.dtype("V1"), np.dtype("V2")]
    for put, other in itertools.permutations(dtypes, 2):
        shared.put(name := fresh_name(), np.zeros(2, put))
        assert shared.get(name).dtype.name == put.name
        with pytest.raises(TypeError, match="nothing is cast"):
            shared.get(name, out=np.zeros(2, other))


def test_a_dict_may_hold_lists_and_fill_one_row(shared):
    shared.put(name := fresh_name(), {"x": [1.5, 2.5], "id": [7, 8]}, box=1, shape=(3, 2))
    assert_same(shared.get(name, box=1), np.array([(1.5, 7), (2.5, 8)], [("x", "f8"), ("id", int)]))


def test_a_field_takes_a_layout_and_keeps_its_own_axes_fastest(shared):
    name, array = fresh_name(), noise(np.random.default_rng(3), (5, 6), SUBARRAY)
    shared.put(name, array)
    assert is_dense_in(shared.get(name, field="id", layout="F"), "F")
    assert is_dense_in(shared.get(name, field="v", layout="F"), (1, 0, 2))


@pytest.mark.parametrize("count", [5, 5000])
def test_a_get_into_some_fields_of_an_array_leaves_the_others(shared, count):
    rng, name = np.random.default_rng(4), fresh_name()
    source, target = noise(rng, (count,), PADDED), noise(rng, (count,), PADDED)
    between = target["x"].copy()
    shared.put(name, source[["id", "flag"]])
    shared.get(name, out=target[["id", "flag"]])
    assert_same(target["flag"], source["flag"])
    assert_same(target["x"], between)


def test_a_recarray_is_put_like_any_records(shared):
    array = np.rec.fromarrays([[1, 2], [0.5, 1.5]], names="id,x")
    shared.put(name := fresh_name(), array)
    assert_same(shared.get(name, field="x"), [0.5, 1.5])


def test_fields_that_are_not_there_are_named(shared):
    shared.put(records := fresh_name(), np.zeros(3, PADDED))
    shared.put(plain := fresh_name(), np.zeros(3))
    with pytest.raises(ValueError, match=r"no field 'y'.*id.*x.*flag"):
        shared.get(records, field="y")
    with pytest.raises(ValueError, match="keys"):
        shared.get(records, out={"x": np.zeros(3)})
    for request in {"field": "x"}, {"layout": "soa"}:
        with pytest.raises(ValueError, match="has no fields"):
            shared.get(plain, **request)
