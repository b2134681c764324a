"""Fixtures and helpers of the tests of lazy arrays."""

import itertools

import h5py
import numpy as np
import pytest

import hetstage as hs
from hetstage.workflow import archive


@pytest.fixture(scope="module")
def service():
    with hs.serve(memory="256MiB", listen="127.0.0.1") as service:
        yield service


@pytest.fixture
def stage(service):
    """To a service that holds nothing."""
    with hs.connect(service.address) as stage:
        yield stage
    with hs.connect(service.address) as cleaner:
        for name in cleaner.variables():
            cleaner.delete(name)


def field(*shape, dtype="f8"):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def put_grid(stage, name, array, step=0, cuts=None, order="C", **options):
    """In blocks that end at `cuts` on each axis; by default, in halves."""
    cuts = cuts or [[length // 2] for length in array.shape]
    edges = [[0, *inner, length] for inner, length in zip(cuts, array.shape, strict=True)]
    spans = [itertools.starmap(slice, itertools.pairwise(axis)) for axis in edges]
    for box in itertools.product(*spans):
        block = np.array(array[box], order=order)
        stage.put(name, block, step, box=box, shape=array.shape, **options)


def write_archive(stage, path):
    with h5py.File(path, "w") as file:
        file.attrs["hetstage_archive_version"] = archive.FORMAT_VERSION
        for name in stage.variables():
            for step in stage.variable(name).steps:
                archive._write_step(stage, name, step, file.require_group(name))
    return path
