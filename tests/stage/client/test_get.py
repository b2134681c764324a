"""A get gives what NumPy gives, however the array was cut and laid out."""

import array as typed

import numpy as np
import pytest
from stage.arrays import (
    DTYPES,
    assert_same,
    axes_of,
    fresh_name,
    indexed,
    is_dense_in,
    noise,
    pick,
    put_tiled,
    ramp,
    random_box,
    random_index,
    random_layout,
    random_shape,
    restrided,
    scattered,
)

import hetstage as hs


def check_reads(rng, stage, name, array, step=0, count=3):
    for _ in range(count):
        index = random_index(rng, array.shape)
        expected = indexed(array, index)
        layout = random_layout(rng, expected.ndim)

        got = stage.get(name, step, box=index, layout=layout)
        assert_same(got, expected)
        assert got.flags.writeable and is_dense_in(got, layout)

        seen = stage.view(name, step, box=index, layout=layout)
        assert_same(seen, expected)
        assert not seen.flags.writeable
        if seen.size:
            order = [axis for axis in axes_of(layout, seen.ndim) if seen.shape[axis] > 1]
            paces = [abs(seen.strides[axis]) for axis in order]
            assert paces == sorted(paces, reverse=True)

        out, margins_untouched = scattered(rng, expected.shape, array.dtype)
        assert stage.get(name, step, box=index, out=out) is out
        assert_same(out, expected)
        assert margins_untouched()


def check_random_array(rng, stage, ndim, dtype, most):
    name, array = fresh_name(), noise(rng, random_shape(rng, ndim, most), dtype)
    put_tiled(rng, stage, name, array)
    assert_same(stage.get(name), array)
    check_reads(rng, stage, name, array)
    stage.delete(name)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 2, 3))])
def test_any_tiling_index_and_layout_on_every_vector_path(shared, any_isa, seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        dtype = pick(rng, ["u1", "u2", "f4", "f8", "c16", pick(rng, DTYPES)])
        check_random_array(rng, shared, rng.integers(1, 5), dtype, 200_000)


def test_every_policy_gives_the_same_bytes(any_policy):
    rng = np.random.default_rng(4)
    for _ in range(50):
        check_random_array(rng, any_policy, rng.integers(5), pick(rng, DTYPES), 50_000)


def test_habitual_readers_get_the_right_bytes_while_the_variable_changes(any_policy):
    """What was converted ahead for one shape, tiling and dtype must not be taken for another's."""
    rng, name = np.random.default_rng(5), fresh_name()
    habits = [(np.s_[2:30, 1:, :9], "F"), (np.s_[:20, 5:25], (1, 2, 0)), (np.s_[..., 3], "F")]
    for step in range(40):
        shape = pick(rng, [(33, 31, 17)] * 3 + [(9, 40, 12)])
        array = noise(rng, shape, pick(rng, ["f8"] * 3 + DTYPES[-3:]))
        put_tiled(rng, any_policy, name, array, step)
        for box, layout in habits:
            assert_same(any_policy.view(name, step, box=box, layout=layout), array[box])
        any_policy.delete(name, step)


@pytest.mark.parametrize("ndim", range(17))
def test_any_number_of_dimensions(shared, ndim):
    rng = np.random.default_rng(ndim)
    check_random_array(rng, shared, ndim, "i4", 100_000)
    name, array = fresh_name(), noise(rng, (2,) * ndim, "u2")
    put_tiled(rng, shared, name, array)
    assert_same(shared.get(name, layout="F"), array)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_fixed_size_dtype(shared, dtype):
    rng = np.random.default_rng(6)
    for ndim, most in (0, 1), (2, 100), (3, 100_000):
        check_random_array(rng, shared, ndim, dtype, most)


def test_the_later_of_overlapping_blocks_wins(any_policy):
    rng = np.random.default_rng(7)
    for _ in range(12):
        name, shape = fresh_name(), random_shape(rng, rng.integers(1, 4), 40_000)
        array = noise(rng, shape)
        put_tiled(rng, any_policy, name, array)
        for _ in range(8):
            box = random_box(rng, shape)
            array[box] = noise(rng, array[box].shape)
            any_policy.put(name, restrided(rng, array[box]), box=box, shape=shape)
            check_reads(rng, any_policy, name, array, count=1)
            assert_same(any_policy.get(name, layout="F"), array)


def test_a_get_needs_just_the_elements_that_it_picks(shared):
    rng = np.random.default_rng(8)
    outcomes = set()
    for _ in range(60):
        name, shape = fresh_name(), random_shape(rng, rng.integers(1, 4), 500)
        array, written = noise(rng, shape), np.zeros(shape, bool)
        for _ in range(4):
            box = random_box(rng, shape)
            shared.put(name, array[box], box=box, shape=shape)
            written[box] = True
        assert shared.info(name).complete == written.all()
        for _ in range(5):
            index = random_index(rng, shape)
            outcomes.add(there := bool(written[index].all()))
            if there:
                assert_same(shared.get(name, box=index, timeout=0), indexed(array, index))
            else:
                with pytest.raises(hs.StageTimeout, match="hole"):
                    shared.get(name, box=index, timeout=0)
    assert outcomes == {True, False}


@pytest.mark.parametrize("size_bytes", [16383, 16384, 16385, 65535, 65537, (4 << 20) + 1])
def test_sizes_around_those_at_which_the_path_changes(shared, size_bytes):
    name, array = fresh_name(), noise(np.random.default_rng(9), (size_bytes,), "u1")
    shared.put(name, array)
    assert_same(shared.get(name), array)
    assert_same(shared.view(name), array)


def test_four_uneven_column_major_writers_and_three_row_major_readers(service, connect):
    array = ramp(3, 5, 7)
    for box in np.s_[:1, :], np.s_[1:, :2], np.s_[1:, 2:, :6], np.s_[1:, 2:, 6:]:
        connect(service).put("u", np.asfortranarray(array[box]), box=box, shape=array.shape)
    for rank in range(3):
        reader, mine = connect(service), hs.decompose(array.shape, 3, rank)
        assert reader.info("u").shape == (3, 5, 7)
        assert_same(reader.get("u", box=mine), array[mine])
        assert reader.get("u", box=mine).flags.c_contiguous


@pytest.mark.parametrize("n", [6, 300])
def test_put_takes_any_strides(shared, n):
    a = ramp(n, n + 1)
    windows = np.lib.stride_tricks.sliding_window_view(a[0], 4)
    for data in a[:, 2:4], a.T, a[::-1], a.diagonal(), np.broadcast_to(a[0], (9, n + 1)), windows:
        shared.put(name := fresh_name(), data)
        assert_same(shared.get(name), data)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]])),
        (2.5, np.array(2.5)),
        (np.float32(3), np.array(3, "f4")),
        ("text", np.array("text")),
        (range(3), np.arange(3)),
        (typed.array("h", [1, 2]), np.array([1, 2], "i2")),
        (memoryview(b"ab"), np.array([97, 98], "u1")),
        (np.ma.array([1.0, 2.0]), np.array([1.0, 2.0])),
        (OnlyDLPack(ramp(3, 4).T), ramp(3, 4).T),
    ],
    ids=lambda value: type(value).__name__,
)
def test_put_takes_array_likes(shared, data, expected):
    shared.put(name := fresh_name(), data)
    assert_same(shared.get(name), expected)


@pytest.mark.parametrize(
    "box",
    [np.s_[1], np.s_[-1], np.s_[:, 2], np.s_[..., -3:], np.s_[1, 2, 3], np.s_[np.int8(1) :, ...]],
    ids=str,
)
def test_the_box_of_a_put_means_what_it_does_in_numpy(shared, box):
    name, array = fresh_name(), ramp(3, 4, 5)
    shared.put(name, array)
    array[box] = -1 - array[box]
    shared.put(name, array[box], box=box, shape=array.shape)
    assert_same(shared.get(name), array)


def test_neither_the_buffer_of_a_put_nor_the_result_of_a_get_is_shared(shared):
    for n in 10, 100_000:
        name, buffer = fresh_name(), ramp(n)
        shared.put(name, buffer)
        buffer[:] = -1
        shared.get(name)[:] = -2
        assert_same(shared.get(name), ramp(n))


def test_empty_blocks_and_empty_boxes(shared):
    name, array = fresh_name(), ramp(1, 3).astype("i2")
    for rows in slice(0, 0), slice(1, 1), slice(1, 1):
        shared.put(name, array[rows], box=rows, shape=(1, 3))
    assert not shared.info(name).complete
    assert_same(shared.get(name, box=np.s_[:, 2:2], timeout=0), array[:, 2:2])
    shared.put(name, array, box=slice(0, 1), shape=(1, 3))
    assert shared.latest(name) == 0
    assert_same(shared.view(name, box=np.s_[5:], layout="F"), array[5:])


def test_an_array_with_no_elements_is_complete(shared):
    shared.put(name := fresh_name(), np.empty((4, 0, 2), "c8"))
    assert shared.latest(name) == 0
    assert_same(shared.get(name, layout="F"), np.empty((4, 0, 2), "c8"))


def test_steps_differ_in_shape_and_dtype_and_have_gaps(shared):
    name, arrays = fresh_name(), {0: ramp(3), 7: np.ones((2, 2), "u1"), 2**60: np.array(1j)}
    for step, array in arrays.items():
        shared.put(name, array, step)
    for step, array in arrays.items():
        assert_same(shared.get(name, step), array)


def test_a_few_blocks_of_an_array_far_larger_than_memory(shared):
    name, shape, far = fresh_name(), (2**28, 2**28), 2**28 - 3
    shared.put(name, ramp(3, 3), box=np.s_[far:, far:], shape=shape)
    shared.put(name, ramp(3, 3, start=9), box=np.s_[:3, far:], shape=shape)
    assert_same(shared.get(name, box=np.s_[::far, -2:]), [[10.0, 11], [1, 2]])


def test_thousands_of_blocks(shared):
    name, array = fresh_name(), ramp(60, 50)
    for index in np.random.default_rng(10).permutation(array.size):
        box = divmod(int(index), 50)
        shared.put(name, array[box], box=box, shape=array.shape)
    assert_same(shared.view(name, layout="F"), array)
    assert len(shared.info(name).blocks) == array.size


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("size_bytes", [2**31 + 8, 2**32 + 2**20])
def test_blocks_whose_size_does_not_fit_32_bits(serve, connect, size_bytes):
    stage = connect(serve(memory=size_bytes, policy="rad"))
    # Rows that overlap: elements that tell their place, in a seventeenth of the memory.
    source = np.lib.stride_tricks.sliding_window_view(np.arange(size_bytes // 8 // 17 + 16), 17)
    assert source.nbytes == size_bytes
    stage.put("u", source)
    for read, layout in (stage.view, "C"), (stage.get, "C"), (stage.get, "F"):
        assert np.array_equal(read("u", layout=layout), source)
    assert_same(stage.get("u", box=np.s_[-3:], layout="F"), source[-3:])


@pytest.mark.parametrize("layout", ["C", "F"])
def test_arrays_that_are_filled_in_turn_and_together_outgrow_the_cache(stage, layout):
    """From the second turn on, each is written past the cache, in rows that start within lines."""
    name, array = fresh_name(), ramp(24, 20, 301)
    for first in range(0, 24, 8):
        box = np.s_[first : first + 8, 0:20, 0:301]
        stage.put(name, array[box], 0, box=box, shape=array.shape)
    outs = [np.empty((24, 7, 301), order=layout) for _ in range(24)]
    for first in 1, 12:
        box = np.s_[:, first : first + 7]
        for out in outs:
            stage.get(name, 0, box=box, out=out)
            assert_same(out, array[box])
