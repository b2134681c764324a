"""The three kernels against NumPy. Whole buffers are compared, so gaps and guards count too."""

import numpy as np
import pytest
from kernels.strided import SIZES, Strided, fenced_bytes, random_shape

from hetstage._engine import kernels

# The bytes of a case, and how many cases: each size takes other paths.
SCALES = [
    pytest.param(300, 150, id="tiny"),
    pytest.param(20_000, 150, id="small"),
    pytest.param(400_000, 120, id="tiled"),
    pytest.param(5_000_000, 6, id="threaded"),
    pytest.param(300_001, 3000, id="soak", marks=pytest.mark.full),
    pytest.param(20_000_000, 60, id="large", marks=pytest.mark.full),
]


def random_options(rng, backend):
    streamed = rng.random() < 0.6
    return {
        "threads": rng.integers(1, 5),
        "reuse_distance_bytes": streamed << 40,
        "backend": backend,
    }


def random_fields(rng):
    """Offsets and sizes, and the size of the record."""
    sizes = rng.choice(SIZES if rng.random() < 0.5 else [1, 2, 4, 4, 8, 8], rng.integers(1, 9))
    if rng.random() < 0.3:
        size, count = int(rng.choice([1, 2, 4, 8, 16])), int(rng.choice([2, 3, 5, 9, 16, 35, 70]))
        return [(i * size, size) for i in range(count)], (count + int(rng.random() < 0.2)) * size
    gaps = rng.choice([0, 0, 1, 4, 40], len(sizes)) * (rng.random() < 0.4)
    ends = np.cumsum(sizes + gaps).tolist()
    fields = [(end - size, size) for end, size in zip(ends, sizes.tolist(), strict=True)]
    return fields, ends[-1] + int(rng.choice([0, 0, 0, 3, 16]))


def field_arrays(rng, shape, fields, source):
    """More often than not in the same layout, as they are in practice."""
    seed = rng.integers(1 << 30) if rng.random() < 0.7 else None
    return [Strided(rng, shape, size, source, layout_seed=seed) for _, size in fields]


def check_copy(rng, shape, element_bytes, backend):
    source = Strided(rng, shape, element_bytes, source=True)
    target = Strided(rng, shape, element_bytes)
    expected = target.memory.copy()
    target.view(expected)[...] = source.array
    kernels.copy(target.array, source.array, **random_options(rng, backend))
    assert np.array_equal(target.memory, expected), (target, source)


@pytest.mark.parametrize(("size_bytes", "cases"), SCALES)
def test_copy_equals_numpy(backend, size_bytes, cases):
    for seed in range(cases):
        rng = np.random.default_rng([size_bytes, seed])
        element_bytes = int(rng.choice(SIZES))
        shape = random_shape(rng, max(1, size_bytes // element_bytes), rng.choice([2, 3, 6, 16]))
        check_copy(rng, shape, element_bytes, backend)


@pytest.mark.parametrize("element_bytes", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("row_bytes", [64, 208, 4096, 5008])
def test_transposition_at_every_alignment(backend, element_bytes, row_bytes):
    rng = np.random.default_rng([element_bytes, row_bytes])
    for rows in (256, 1040, 1088, 20_000):
        shape = (min(rows, (1 << 21) // row_bytes), row_bytes // element_bytes)
        size = shape[0] * row_bytes
        start, at = rng.choice([0, 16, 48, 1, 63], 2).tolist()
        source = np.frombuffer(rng.bytes(start + size), f"V{element_bytes}", offset=start)
        memory = fenced_bytes(at + size + 64, at_end=False)
        target = np.ndarray(shape, source.dtype, memory, at, order="F")
        kernels.copy(target, source.reshape(shape), 2, 1 << 40, backend)
        assert memory.tobytes() == bytes(at) + source.reshape(shape).tobytes("F") + bytes(64)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (5, 0, 3), (1,) * 16, (2,) * 16])
@pytest.mark.parametrize("element_bytes", [1, 8, 7])
def test_copy_of_extreme_shapes(backend, shape, element_bytes):
    for seed in range(3):
        check_copy(np.random.default_rng(seed), shape, element_bytes, backend)


@pytest.mark.parametrize(("size_bytes", "cases"), SCALES)
def test_split_equals_numpy(backend, size_bytes, cases):
    for seed in range(cases // 2):
        rng = np.random.default_rng([size_bytes, seed])
        fields, record_bytes = random_fields(rng)
        shape = random_shape(rng, max(1, size_bytes // record_bytes), 3)
        records = Strided(rng, shape, record_bytes, source=True)
        targets = field_arrays(rng, shape, fields, source=False)
        expected = [target.memory.copy() for target in targets]
        for field, target, memory in zip(fields, targets, expected, strict=True):
            target.view(memory)[...] = records.view(records.memory, *field)
        arrays = [(field[0], target.array) for field, target in zip(fields, targets, strict=True)]
        kernels.split_fields(arrays, records.array, **random_options(rng, backend))
        for target, memory in zip(targets, expected, strict=True):
            assert np.array_equal(target.memory, memory), (fields, target, records)


@pytest.mark.parametrize(("size_bytes", "cases"), SCALES)
def test_join_equals_numpy_and_zeroes_padding(backend, size_bytes, cases):
    for seed in range(cases // 2):
        rng = np.random.default_rng([size_bytes, seed])
        fields, record_bytes = random_fields(rng)
        shape = random_shape(rng, max(1, size_bytes // record_bytes), 3)
        records = Strided(rng, shape, record_bytes)
        sources = field_arrays(rng, shape, fields, source=True)
        expected = records.memory.copy()
        records.view(expected)[...] = bytes(record_bytes)
        for field, source in zip(fields, sources, strict=True):
            records.view(expected, *field)[...] = source.array
        arrays = [(field[0], source.array) for field, source in zip(fields, sources, strict=True)]
        kernels.join_fields(records.array, arrays, **random_options(rng, backend))
        assert np.array_equal(records.memory, expected), (fields, records, sources)
