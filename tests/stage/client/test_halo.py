"""Halos, against np.pad."""

import numpy as np
import pytest
from stage.arrays import (
    RECORDS,
    assert_same,
    fresh_name,
    noise,
    pick,
    put_tiled,
    ramp,
    random_box,
    random_layout,
    random_shape,
    scattered,
)

import hetstage as hs


def widened(array, box, widths, periodic):
    for axis, (span, width) in enumerate(zip(box, widths, strict=True)):
        positions = np.arange(array.shape[axis])
        if axis in periodic:
            taken = np.pad(positions, width, mode="wrap")[span.start : span.stop + 2 * width]
        else:
            taken = positions[max(span.start - width, 0) : span.stop + width]
        array = array.take(taken, axis)
    return array


def test_any_widths_on_any_axes(any_policy):
    rng = np.random.default_rng(0)
    for _ in range(25):
        ndim = int(rng.integers(1, 4))
        name = fresh_name()
        array = noise(rng, random_shape(rng, ndim, 30_000), pick(rng, ["f8", "u1", RECORDS[2]]))
        put_tiled(rng, any_policy, name, array)
        for _ in range(4):
            box, widths = random_box(rng, array.shape), rng.integers(5, size=ndim).tolist()
            periodic = [axis for axis in range(ndim) if rng.random() < 0.6]
            expected = widened(array, box, widths, periodic)
            request = {"box": box, "halo": widths, "periodic": periodic}
            read = pick(rng, [any_policy.get, any_policy.view])
            assert_same(read(name, layout=random_layout(rng, ndim), **request), expected)
            out, margins_untouched = scattered(rng, expected.shape, array.dtype)
            assert_same(any_policy.get(name, out=out, **request), expected)
            assert margins_untouched()


@pytest.mark.parametrize("width", [1, 3, 11])
def test_a_periodic_halo_may_be_wider_than_the_array(shared, width):
    shared.put(name := fresh_name(), ramp(3, 4))
    assert_same(shared.get(name, halo=width, periodic=True), np.pad(ramp(3, 4), width, "wrap"))


def test_axes_may_be_one_number_and_count_from_the_end(shared):
    shared.put(name := fresh_name(), ramp(3, 4))
    assert_same(shared.get(name, halo=1, periodic=0), np.pad(ramp(3, 4), [(1, 1), (0, 0)], "wrap"))
    assert_same(shared.get(name, halo=1, periodic=-1), np.pad(ramp(3, 4), [(0, 0), (1, 1)], "wrap"))


def test_an_integer_or_an_empty_slice_is_not_widened(shared):
    shared.put(name := fresh_name(), ramp(4, 6))
    assert_same(shared.get(name, box=np.s_[2, 2:4], halo=1), ramp(4, 6)[2, 1:5])
    assert shared.get(name, box=np.s_[2:2], halo=1, periodic=True).size == 0


def test_a_get_waits_for_the_far_side(shared):
    name = fresh_name()
    shared.put(name, ramp(9), box=np.s_[:9], shape=10)
    assert_same(shared.get(name, box=np.s_[:3], halo=1), ramp(4))
    with pytest.raises(hs.StageTimeout, match=r"hole at \[9:10\]"):
        shared.get(name, box=np.s_[:3], halo=1, periodic=True, timeout=0)
    future = shared.get_async(name, box=np.s_[:3], halo=1, periodic=True)
    shared.put(name, [9.0], box=np.s_[9:], shape=10)
    assert_same(future.result(), [9.0, 0, 1, 2, 3])
