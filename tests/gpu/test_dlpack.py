"""Device arrays that offer DLPack alone."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hetstage as hs


class OnlyDlpack:
    """NumPy makes the capsules, and never reads the memory for that."""

    def __init__(self, array, writable=True):
        interface = array.__cuda_array_interface__
        self._array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
        if not writable:
            self._array.flags.writeable = False

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        return self._array.__dlpack__(max_version=max_version)


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, *, stream=None):
        return self._array.__dlpack__()


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "f4", "c16"])
@pytest.mark.parametrize("kind", [OnlyDlpack, OldDlpack])
def test_put_get_and_reorganize(gpu, stage, kind, dtype):
    memory = np.random.default_rng(0).integers(2, size=(30, 50)).astype(dtype)
    array = memory[1:, ::2]
    source = kind(gpu.array(array, memory))
    stage.put("u", source)
    assert_array_equal(stage.get("u"), array, strict=True)
    got, rearranged = (gpu.array(np.zeros_like(array, order="F")) for _ in range(2))
    stage.get("u", out=OnlyDlpack(got))
    hs.reorganize(source, "F", out=OnlyDlpack(rearranged))
    assert_array_equal(got.fetch(), array)
    assert_array_equal(rearranged.fetch(), array)


def test_the_memory_is_held_for_the_put_and_no_longer(gpu, stage):
    array = gpu.array(np.arange(9000.0))
    done = stage.put_async("u", OnlyDlpack(array))
    del array
    done.result()
    assert_array_equal(stage.get("u"), np.arange(9000.0))
    other = gpu.array(np.ones(3))
    watched = weakref.ref(other)
    stage.put("v", OnlyDlpack(other))
    del other
    gc.collect()
    assert watched() is None


def test_an_array_that_may_be_immutable_is_not_written(gpu, stage):
    stage.put("u", np.ones(3))
    array = gpu.array(np.zeros(3))
    for out in OnlyDlpack(array, writable=False), OldDlpack(array):
        with pytest.raises(ValueError, match="read-only"):
            stage.get("u", out=out)
