import os

import numpy as np
import pytest

from hetstage._engine import kernels
from hetstage.arrays import layout

SHAPE = (700, 1001)


def test_large_array_is_an_ordinary_one():
    array = layout.empty(SHAPE, "f8", "F")
    assert array.shape == SHAPE and array.flags.f_contiguous and array.flags.writeable
    assert array.ctypes.data % (2 << 20) == 0


def test_memory_is_reused_only_after_the_last_view_dies():
    array = layout.empty(SHAPE, "f8")
    address, row = array.ctypes.data, array[3]
    del array
    other = layout.empty(SHAPE, "f8")
    assert not np.shares_memory(other, row)
    del row
    assert layout.empty(SHAPE[::-1], "i8", "F").ctypes.data == address


def test_idle_memory_is_bounded():
    arrays = [layout.empty((4 << 20,), "u1") for _ in range(40)]
    arrays.clear()
    assert kernels.idle_buffer_bytes() == 16 * (4 << 20)
    arrays = [layout.empty((300 << 20,), "u1") for _ in range(8)]
    arrays.clear()
    assert kernels.idle_buffer_bytes() <= 2 << 30


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_child_of_a_fork_has_its_own_memory():
    array = layout.empty(SHAPE, "f8")
    array[...] = 1
    if (child := os.fork()) == 0:
        array[...] = 2
        layout.empty(SHAPE, "f8")[...] = 3
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert (array == 1).all()


def test_impossible_size_is_a_memory_error():
    with pytest.raises(MemoryError):
        layout.empty((1 << 30, 1 << 30), "u1")
