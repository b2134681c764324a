"""`reorganize` of CUDA arrays. On a GPU, with Kokkos' kernels too if they were built for it."""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from gpu import driver
from kernels.strided import SIZES, Strided, random_shape
from numpy.testing import assert_array_equal

import hetstage as hs
from hetstage.arrays.kernels import for_device


def has_kokkos_for_cuda():
    with suppress(ValueError):
        return driver.has_gpu() and bool(for_device("kokkos", 0))


either_kernels = pytest.mark.parametrize(
    "kernels", ["native", "kokkos"] if has_kokkos_for_cuda() else ["native"]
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
@pytest.mark.parametrize("size", [1, 2, 3, 4, 6, 8, 12, 16])
@pytest.mark.parametrize("shape", [(256, 512), (517, 2, 131), (3, 12000), (9000, 4), (3000, 16)])
def test_tiles_on_and_off_lines(gpu, shape, size, kernels):
    rng = np.random.default_rng(0)
    count = np.prod(shape)
    memory = rng.integers(1, 256, (count + 9) * size, "u1").view(f"S{size}")
    for start in 0, 5:
        source, around = memory[start:][:count].reshape(shape), np.zeros_like(memory)
        target = around[start // 2 :][:count].reshape(shape, order="F")
        out = gpu.array(target, around)
        hs.reorganize(gpu.array(source, memory), "F", out=out, kernels=kernels)
        target[...] = source
        assert out.fetch().tobytes() == around.tobytes()


def test_the_ptx_is_made_from_the_present_source(tmp_path):
    root, made = driver.HERE.parents[1], tmp_path / "made.inc"
    subprocess.run([sys.executable, root / "scripts/generate-ptx", made], check=True)
    is_current = made.read_text() == (root / "csrc/device/tile_kernels.inc").read_text()
    assert is_current, "run scripts/generate-ptx"


def test_a_kokkos_module_that_cannot_load_is_not_missed(gpu, monkeypatch):
    class Broken:
        def find_spec(self, name, *_):
            if name == "hetstage._kokkos":
                raise ImportError("libkokkoscore.so: cannot open shared object file")

    monkeypatch.delitem(sys.modules, "hetstage._kokkos", raising=False)
    monkeypatch.setattr(sys, "meta_path", [Broken(), *sys.meta_path])
    for_device.cache_clear()
    array = np.arange(12.0).reshape(3, 4)
    source, out = gpu.array(array), gpu.array(np.zeros_like(array, order="F"))
    assert_array_equal(hs.reorganize(source, "F", out=out).fetch(), array)
    with pytest.raises(ValueError, match=r'libkokkoscore.*or use "native"'):
        hs.reorganize(source, "F", out=out, kernels="kokkos")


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
