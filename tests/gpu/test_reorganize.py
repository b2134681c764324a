"""`reorganize` of CUDA arrays. On a GPU, with Kokkos' kernels too if they were built for it."""

import numpy as np
import pytest
from gpu import driver
from kernels.strided import SIZES, Strided, random_shape
from numpy.testing import assert_array_equal

import hetstage as hs

either_kernels = pytest.mark.parametrize(
    "kernels", ["native", None] if driver.has_gpu() else ["native"]
)


@either_kernels
@pytest.mark.parametrize("size_bytes", [300, 100_000])
def test_any_strides(gpu, size_bytes, kernels):
    for seed in range(400 if driver.has_gpu() else 20):
        rng = np.random.default_rng([size_bytes, seed])
        element_bytes = int(rng.choice(SIZES))
        shape = random_shape(rng, max(1, size_bytes // element_bytes), rng.choice([2, 3, 6, 16]))
        source, target = (
            Strided(rng, shape, element_bytes, True),
            Strided(rng, shape, element_bytes),
        )
        order = tuple(np.argsort(-np.abs(target.strides), kind="stable"))
        out = gpu.array(target.array, target.memory)
        assert (
            hs.reorganize(gpu.array(source.array, source.memory), order, out, kernels=kernels)
            is out
        )
        target.array[...] = source.array
        assert_array_equal(out.fetch(), target.memory, f"{source} {target}")


@either_kernels
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8", "c16"])
@pytest.mark.parametrize("shape", [(256, 512), (517, 2, 131), (3, 5000), (5000, 7)])
def test_tiles_on_and_off_lines(gpu, shape, dtype, kernels):
    array = np.random.default_rng(0).integers(256, size=shape).astype(dtype)
    out = gpu.array(np.zeros_like(array, order="F"))
    hs.reorganize(gpu.array(array), "F", out=out, kernels=kernels)
    assert_array_equal(out.fetch(), array)


@either_kernels
@pytest.mark.parametrize("shape", [(40, 50), (0, 3)])
def test_records(gpu, shape, kernels):
    x, n = np.random.default_rng(0).random(shape), np.ones(shape, "i2")
    records = gpu.array(np.empty(shape, [("x", "f8"), ("n", "i2")]))
    hs.reorganize({"x": gpu.array(x), "n": gpu.array(n)}, "C", out=records, kernels=kernels)
    assert_array_equal(records.fetch()["x"], x)
    fields = hs.reorganize(records, "soa", out={"n": gpu.array(n * 0)}, kernels=kernels)
    assert_array_equal(fields["n"].fetch(), n)


@either_kernels
def test_copy_takes_its_turn_in_the_streams(gpu, kernels):
    array = np.random.default_rng(0).random((90, 70))
    reading, writing = gpu.stream(), gpu.stream()
    first, source = gpu.array(array), gpu.array(array * 0, stream=reading)
    out, last = (gpu.array(np.zeros_like(array, order="F"), stream=writing) for _ in range(2))
    source.queue_copy(first, reading)
    hs.reorganize(source, "F", out=out, kernels=kernels)
    last.queue_copy(out, writing)
    gpu.call("cuStreamSynchronize", writing)
    assert_array_equal(last.fetch(), array)


def test_arrays_are_never_read_on_the_host(gpu):
    array = np.ones((4, 4))
    on_device = gpu.array(array)
    with pytest.raises(TypeError, match="Pass `out`"):
        hs.reorganize(on_device, "F")
    with pytest.raises(TypeError, match="out is not a CUDA array"):
        hs.reorganize(on_device, "C", out=array)
    with pytest.raises(TypeError, match="array is not a CUDA array"):
        hs.reorganize(array, "C", out=on_device)
    with pytest.raises(ValueError, match="overlaps") as raised:
        hs.reorganize(on_device, "C", out=on_device)
    assert "<CUDA array of shape (4, 4)" in repr(raised.traceback[-1].locals)
    with pytest.raises(ValueError, match="cannot take layout 'coarse'"):
        hs.reorganize(on_device, "coarse")
