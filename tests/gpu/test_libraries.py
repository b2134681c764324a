"""CuPy, PyTorch and JAX. Collected only where there is a GPU."""

import os
import re

import cupy
import jax
import numpy as np
import pytest
import torch
from gpu.driver import HERE
from gpu.test_reorganize import either_kernels
from numpy.testing import assert_array_equal

import hetstage as hs

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
SPIN_CYCLES = 500_000_000
spin = cupy.RawKernel(
    'extern "C" __global__ void spin(long long cycles) {'
    "  for (long long start = clock64(); clock64() - start < cycles;);"
    "}",
    "spin",
)


class CuPy:
    def stream(self):
        self.current = cupy.cuda.Stream(non_blocking=True)
        return self.current

    def zeros(self, shape):
        return cupy.zeros(shape, "f4")

    def delay(self):
        spin((1,), (1,), (np.int64(SPIN_CYCLES),))

    def is_busy(self):
        return not self.current.done


class PyTorch:
    def stream(self):
        self.current = torch.cuda.Stream()
        return torch.cuda.stream(self.current)

    def zeros(self, shape):
        return torch.zeros(shape, device="cuda")

    def delay(self):
        torch.cuda._sleep(SPIN_CYCLES)

    def is_busy(self):
        return not self.current.query()


@pytest.fixture(params=[CuPy, PyTorch])
def library(request, stage):
    """Loading a kernel and allocating may wait for the device, so all that is done beforehand."""
    library = request.param()
    for _ in range(2):
        array = library.zeros((300, 200))
        array += 1
        stage.put("u", hs.reorganize(array, "F"))
        stage.get("u", out=array).sum()
        stage.delete("u")
    return library


def test_put_follows_the_stream(stage, library):
    with library.stream():
        array = library.zeros((300, 200))
        library.delay()
        array += 1
        done = stage.put_async("u", array)
        assert library.is_busy()
        done.result()
        library.delay()
        array += 1
        stage.put("u", array, 1)
    assert_array_equal(stage.get("u"), 1)
    assert_array_equal(stage.get("u", 1), 2)


def test_get_follows_the_stream(stage, library):
    stage.put("u", np.full((200, 300), 5, "f4"))
    with library.stream():
        array = library.zeros((300, 200))
        library.delay()
        array += 1
        stage.get("u", out=array.T)
        assert float(array.sum()) == 5 * 300 * 200


def test_other_streams_are_not_waited_for(stage, library):
    with library.stream():
        array = library.zeros((300, 200))
        with library.stream():
            library.delay()
        stage.put("u", array)
        stage.get("u", out=array)
        assert library.is_busy()


@either_kernels
def test_reorganize_is_queued(library, kernels):
    with library.stream():
        array = library.zeros((300, 200))
        out = hs.reorganize(array, "F", kernels=kernels)
        assert type(out) is type(array)
        assert out.__cuda_array_interface__["strides"] == (4, 1200)
        library.delay()
        array += 3
        hs.reorganize(array, "F", out=out, kernels=kernels)
        assert library.is_busy()
        assert float(out.sum()) == 3 * 300 * 200


@pytest.mark.parametrize("allocate", [cupy.cuda.malloc_managed, cupy.cuda.malloc_async])
def test_other_allocators(stage, allocate):
    array = np.random.default_rng(0).random((300, 200))
    with cupy.cuda.using_allocator(allocate):
        stage.put("u", cupy.asarray(array))
        assert_array_equal(stage.get("u", out=cupy.empty(array.shape, order="F")).get(), array)


def test_views_of_pinned_blocks_can_be_copied_by_others(stage):
    array = cupy.arange(3e6)
    stage.put("u", array)
    assert (cupy.asarray(stage.view("u")) == array).all()


def test_tensors_with_more_than_their_bytes(stage):
    tensor = torch.full((3,), 1 + 2j, device="cuda", requires_grad=True)
    stage.put("u", (2 * tensor).conj())
    assert_array_equal(stage.get("u"), 2 - 4j)
    assert (hs.reorganize(tensor, "F") == tensor).all()
    with pytest.raises(TypeError, match="conjugated"):
        stage.get("u", out=tensor.detach().conj())
    with pytest.raises(TypeError, match="detach"):
        stage.get("u", out=tensor)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.float16, torch.complex128])
def test_tensors_of_any_strides(stage, dtype):
    whole = torch.randint(2, (40, 300, 50), device="cuda").to(dtype)
    parts = whole, whole[3:4, ::2].mT, whole[:0], whole[1, 2, 3], whole[:, :1].expand(-1, 99, -1)
    for step, part in enumerate(parts):
        stage.put("u", part, step)
        assert_array_equal(stage.get("u", step), part.cpu().numpy(), strict=True)
        assert torch.equal(stage.get("u", step, out=torch.zeros_like(part)), part)
        assert torch.equal(torch.from_dlpack(stage.view("u", step, device=0)), part)
        stage.delete("u")


def test_tensors_that_are_no_arrays(stage):
    with pytest.raises(TypeError, match="no dense CUDA tensor"):
        stage.put("u", torch.eye(3, device="cuda").to_sparse())
    with pytest.raises(TypeError, match="complex32"):
        stage.put("u", torch.zeros(4, dtype=torch.half, device="cuda").view(torch.complex32))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_small_floats_and_a_models_weights(stage, dtype):
    weights, others = (torch.nn.Linear(5, 7).to("cuda", dtype).state_dict() for _ in range(2))
    stage.put("model", weights)
    stage.get("model", out=others)
    stage.put("u", weights["weight"].T)
    assert_array_equal(stage.get("u").astype("f4").T, others["weight"].float().cpu())
    assert (others["bias"].float() == weights["bias"].float()).all()


@pytest.mark.parametrize("dtype", ["float32", "int8", "bfloat16", "float8_e4m3fn"])
def test_jax_arrays_are_read_and_never_written(stage, dtype):
    array = (jax.numpy.arange(60_000).reshape(200, 300) % 13).astype(dtype)
    stage.put("u", array)
    got = stage.get("u")
    assert got.dtype == array.dtype and got.tobytes() == np.asarray(array).tobytes()
    with pytest.raises(ValueError, match="read-only"):
        stage.get("u", out=array)


IMPORTERS = {
    "torch.as_tensor": torch.as_tensor,
    "torch.from_dlpack": torch.from_dlpack,
    "cupy.asarray": cupy.asarray,
    "cupy.from_dlpack": cupy.from_dlpack,
    "jax.numpy.asarray": jax.numpy.asarray,
    "jax.numpy.from_dlpack": jax.numpy.from_dlpack,
}


@pytest.mark.parametrize("importer", IMPORTERS)
def test_an_imported_view_keeps_its_memory(stage, importer):
    stage.put("u", cupy.full((300, 200), 1, "f4", order="F"))
    array = IMPORTERS[importer](stage.view("u", layout="F", device=0))
    stage.delete("u")
    stage.put("u", cupy.full((300, 200), 2, "f4"))
    assert tuple(array.shape) == (300, 200) and float(array.sum()) == 300 * 200


@pytest.mark.parametrize("importer", list(IMPORTERS)[:4])
@pytest.mark.parametrize("is_kept", [True, False])
def test_a_reservation_is_filled_in_a_stream(stage, library, importer, is_kept):
    with library.stream(), stage.reserve("u", dtype="f4", shape=(300, 200), device=0) as block:
        array = IMPORTERS[importer](block)
        array[...] = 1
        library.delay()
        array += 2
        array = array if is_kept else library.zeros(1)
    array += 4
    cupy.cuda.Device().synchronize()
    assert_array_equal(stage.get("u"), 3)


def test_a_view_outlasts_the_kernels_that_read_it(stage):
    ones, twos = (torch.full((300, 200), value, device="cuda") for value in (1.0, 2.0))
    copy = torch.zeros_like(ones)
    stage.put("u", ones)
    with torch.cuda.stream(torch.cuda.Stream()):
        view = torch.as_tensor(stage.view("u", device=0))
        torch.cuda._sleep(SPIN_CYCLES)
        copy.copy_(view)
    del view
    stage.delete("u")
    stage.put("u", twos)
    torch.cuda.synchronize()
    assert torch.equal(copy, ones)


def test_a_view_of_bfloat16(stage):
    tensor = torch.randn(300, 200, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    stage.put("u", tensor)
    assert torch.equal(torch.from_dlpack(stage.view("u", device=0)), tensor)


def test_the_manuals_examples():
    page = (HERE.parents[1] / "docs/gpu.md").read_text()
    names = {}
    for example in re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(example, names)
    assert names["total"] == 2 * 256**3
    assert_array_equal(names["x"].permute(0, 2, 1).cpu(), names["u"].get()[1:-1, 1:-1, 1:33])


@pytest.mark.full
@either_kernels
def test_more_than_four_gibibytes(gpu_memory, kernels):
    array = cupy.random.randint(0, 256, (2049, 2049, 1025), "u1")
    assert (hs.reorganize(array, "F", kernels=kernels) == array).all()
    service = hs.serve(memory="8GiB", gpu_memory=gpu_memory and "5GiB")
    with service, hs.connect(service.address) as stage:
        stage.put("u", array)
        assert (stage.get("u", out=cupy.empty_like(array, order="F")) == array).all()
