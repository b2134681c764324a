"""Fixtures and helpers of the tests of lazy arrays."""

import itertools
from contextlib import closing

import numpy as np
import pytest
from archives.writing import new_step, writer_of

import hetstage as hs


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
    path.unlink(missing_ok=True)
    names = stage.variables()
    for name in names:
        steps = {n: stage.info(name, n) for n in stage.variable(name).steps}
        with closing(writer_of(path, name, names)) as writer:
            writer.append([new_step(n, stage.get(name, n), x.attrs) for n, x in steps.items()])
            writer.finish()
    return path
