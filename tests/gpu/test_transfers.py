"""Puts from device memory and gets to it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gpu import driver
from kernels.strided import SIZES, Strided, random_shape
from numpy.testing import assert_array_equal

import hetstage as hs

MIB = 1 << 20


def noise(shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def got(gpu, stage, name, like, order="F", **options):
    out = gpu.array(np.zeros_like(like, order=order))
    assert stage.get(name, out=out, **options) is out
    return out.fetch()


@pytest.mark.parametrize("tcp", [False, True])
@pytest.mark.parametrize("size_bytes", [300, 20_000, 300_000])
def test_any_strides_both_ways(gpu, service, size_bytes, tcp):
    with hs.connect(service.address, tcp=tcp) as stage:
        for seed in range(200 if driver.has_gpu() else 12):
            rng = np.random.default_rng([size_bytes, seed, tcp])
            element_bytes = int(rng.choice(SIZES))
            shape = random_shape(rng, max(1, size_bytes // element_bytes), rng.choice([3, 6, 16]))
            source = Strided(rng, shape, element_bytes, source=True)
            stage.put("any", gpu.array(source.array, source.memory))
            assert stage.get("any").tobytes() == source.array.tobytes(), source

            steps = rng.choice([1, 1, 1, -1, 2], len(shape))
            box = tuple(slice(int(rng.integers(2)) or None, None, int(step)) for step in steps)
            target = Strided(rng, source.array[box].shape, element_bytes)
            out = gpu.array(target.array, target.memory)
            stage.get("any", box=box, out=out)
            target.array[...] = source.array[box]
            assert_array_equal(out.fetch(), target.memory, f"{source} {box} {target}")
            stage.delete("any")


def test_array_of_several_slabs(gpu, stage):
    array = noise((2, 1101, 2050, 2)).view("c16")[..., 0]
    stage.put("u", gpu.array(array[:, :, :-1], array))
    assert_array_equal(got(gpu, stage, "u", array[:, :, :-1]), array[:, :, :-1])
    assert_array_equal(
        got(gpu, stage, "u", array[:, :, 9:-9], "C", box=np.s_[:, :, 9:-8]), array[:, :, 9:-9]
    )


def test_box_of_a_block_that_was_pinned_in_parts(gpu, stage):
    array = noise((3, 700, 601))
    stage.put("u", array)
    for box in (np.s_[1, 100:200], np.s_[:, 5:, 3:400], np.s_[:, :, 1:4]):
        assert_array_equal(got(gpu, stage, "u", array[box], box=box), array[box])


def test_blocks_halos_and_indices(gpu, stage):
    array = noise((60, 70, 40))
    for part in range(4):
        box = hs.decompose(array.shape, 4, part)
        stage.put("u", gpu.array(array[box].copy("CF"[part % 2])), box=box, shape=array.shape)
    array[7] = -1
    stage.put("u", gpu.array(array[7]), box=7, shape=array.shape)
    wrapped = np.pad(array, 2, "wrap")
    assert_array_equal(got(gpu, stage, "u", wrapped, halo=2, periodic=True), wrapped)
    assert_array_equal(
        got(gpu, stage, "u", array[:, 3, None], box=np.s_[:, 3, None]), array[:, 3, None]
    )


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_single_values_and_empty_arrays(gpu, stage, shape):
    array = np.full(shape, 7.0)
    stage.put("u", gpu.array(array))
    assert_array_equal(got(gpu, stage, "u", array), array, strict=True)


@pytest.mark.parametrize("count", [5, 9000])
def test_records(gpu, stage, count):
    fields = {"x": noise((count, 2)), "id": np.arange(2 * count, dtype="i2").reshape(2, -1).T}
    stage.put("p", {name: gpu.array(array) for name, array in fields.items()})
    records = hs.reorganize(fields, "C")
    assert_array_equal(got(gpu, stage, "p", records), records)
    assert_array_equal(got(gpu, stage, "p", fields["id"], field="id"), fields["id"])
    out = {name: gpu.array(np.zeros_like(array)) for name, array in fields.items()}
    assert stage.get("p", out=out) is out
    for name, array in fields.items():
        assert_array_equal(out[name].fetch(), array)


def test_plugin_of_the_reader(gpu, stage):
    @hs.reorg("halved-for-the-gpu")
    def halved(block):
        return block[::2] / 2

    array = noise((80, 90))
    stage.put("u", array)
    assert_array_equal(
        got(gpu, stage, "u", array[::2], layout="halved-for-the-gpu"), array[::2] / 2
    )


def test_server_leaves_the_layout_to_the_device(gpu, stage):
    array, before = noise((100, 200)), stage.stats()["reorgs"]
    stage.put("u", array)
    assert_array_equal(got(gpu, stage, "u", array, layout="F"), array)
    assert stage.stats()["reorgs"] == before


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("way", ["put", "put_async", "borrow"])
def test_put_follows_the_arrays_stream(gpu, stage, way, known):
    array, stream = noise((100, 200)), gpu.stream()
    source, late = gpu.array(array), gpu.array(array * 0, stream=stream if known else None)
    late.queue_copy(source, stream)
    if way == "put_async":
        stage.put_async("u", late).result()
    else:
        stage.put("u", late, borrow=way == "borrow")
    assert_array_equal(stage.get("u"), array)


def test_get_follows_the_arrays_stream(gpu, stage):
    array, stream = noise((100, 200)), gpu.stream()
    out, earlier = gpu.array(array * 0, stream=stream), gpu.array(array * 0)
    earlier.queue_copy(out, stream)
    waiting = stage.get_async("later", out=out, timeout=60)
    stage.put("later", array)
    assert waiting.result() is out
    gpu.call("cuStreamSynchronize", stream)
    assert_array_equal(out.fetch(), array)
    assert not earlier.fetch().any()


def test_threads(gpu, stage):
    arrays = [noise((150, 130), seed) for seed in range(8)]
    sources = [gpu.array(array) for array in arrays]
    targets = [gpu.array(np.zeros_like(array, order="F")) for array in arrays]

    def exchange(step):
        stage.put("u", sources[step], step)
        return stage.get("u", step, out=targets[step])

    with ThreadPoolExecutor(4) as pool:
        for out, array in zip(pool.map(exchange, range(8)), arrays, strict=True):
            assert_array_equal(out.fetch(), array)


def pool_bytes():
    """The memory in the segments that this process has been given."""
    links = [
        link for link in Path("/proc/self/fd").iterdir() if link.is_symlink() and link.exists()
    ]
    return sum(
        link.stat().st_blocks * 512 for link in links if "memfd:hetstage" in str(link.readlink())
    )


def test_pool_is_pinned_once_and_its_holes_never(gpu):
    array = noise((3 * MIB // 8,))
    with hs.serve() as service, hs.connect(service.address) as stage:
        before = pool_bytes(), driver.has_gpu() or gpu.variable("pinned_bytes").value
        for step in range(4):
            stage.put("u", gpu.array(array + step), step)
            assert_array_equal(got(gpu, stage, "u", array, step=step), array + step)
            if step > 0:
                stage.delete("u", step)
        assert pool_bytes() - before[0] <= 12 * MIB
        assert driver.has_gpu() or gpu.variable("pinned_bytes").value - before[1] <= 10 * MIB


def test_pins_end_when_the_server_discards_memory(gpu):
    array = noise((10 * MIB // 8,))
    with hs.serve(memory="70MiB", spill=False) as service, hs.connect(service.address) as stage:
        stage.put("u", gpu.array(array))
        stage.delete("u")
        stage.put("large", np.zeros(69 * MIB, "u1"))  # In a new segment, at the first one's cost.
        assert pool_bytes() < 76 * MIB
        stage.delete("large")
        before = driver.has_gpu() or gpu.variable("pinned_bytes").value
        stage.put("u", gpu.array(array + 1))
        assert_array_equal(stage.get("u"), array + 1)
        assert driver.has_gpu() or gpu.variable("pinned_bytes").value - before == array.nbytes


def test_spilled_blocks(gpu, tmp_path):
    array = noise((700, 500))
    with hs.serve(memory="4MiB", spill=tmp_path) as service, hs.connect(service.address) as stage:
        for step in range(3):
            stage.put("u", gpu.array(array + step), step)
        assert stage.stats()["spilled_bytes"] > 0
        for step in range(3):
            assert_array_equal(got(gpu, stage, "u", array, step=step), array + step)


def test_bad_arguments_change_nothing(gpu, stage):
    array = noise((4, 5))
    stage.put("u", array)
    out = gpu.array(np.zeros((5, 4)))
    with pytest.raises(ValueError, match=r"shape \(5, 4\)"):
        stage.get("u", out=out)
    assert not out.fetch().any()
    with pytest.raises(TypeError, match="nothing is cast"):
        stage.get("u", out=gpu.array(array.astype("f4")))
    with pytest.raises(TypeError, match=r"data\['y'\] is not a CUDA array"):
        stage.put("v", {"x": gpu.array(array), "y": array})
    interface = out.__cuda_array_interface__
    interface["data"] = (interface["data"][0], True)
    with pytest.raises(ValueError, match="read-only"):
        stage.get("u", out=out)
    interface["data"] = (array.ctypes.data, False)
    with pytest.raises(ValueError, match="not in a device's memory"):
        stage.put("v", out)
    interface["mask"] = out
    with pytest.raises(TypeError, match="mask"):
        stage.put("v", out)
    assert stage.variables() == ["u"]


if not driver.has_gpu():

    def test_memory_that_cannot_be_pinned(gpu, stage, monkeypatch):
        monkeypatch.setattr(gpu.variable("pin_refusal"), "value", 1)
        array = noise((300, 200))
        stage.put("u", gpu.array(array))
        assert_array_equal(got(gpu, stage, "u", array), array)
