"""Archives that are written without a run."""

from contextlib import closing

import numpy as np
from numpy.testing import assert_array_equal

from hetstage.archives import read_archive
from hetstage.archives.formats import format_of
from hetstage.archives.model import ArchivedStep, ArchiveTarget, NewStep
from hetstage.archives.partition import ArchivedBlock, step_of
from hetstage.archives.slabs import LoadedElements
from hetstage.archives.writing import open_writer
from hetstage.base.collective import SingleRank

SUFFIXES = [".h5", ".zarr", ".vtkhdf"]


def writer_of(path, name="u", names=None, compression=None, lock=None, mesh=None):
    compression = compression or format_of(path).compressions[0]
    lock = lock or path.with_name(".turn")
    target = ArchiveTarget(path, name, names or [name], lock, compression, mesh or {})
    return open_writer(target, SingleRank())


def new_step(number, array, attrs=None):
    array = np.asarray(array)
    return NewStep(
        ArchivedStep(number, array.shape, array.dtype, attrs or {}), LoadedElements(array)
    )


def write(path, arrays, attrs=None, **options):
    """`arrays` are by step, and so are `attrs` if they are a function."""
    with closing(writer_of(path, **options)) as writer:
        for number, array in arrays.items():
            writer.append([new_step(number, array, attrs(number) if callable(attrs) else attrs)])
        writer.finish()
    return path


def pattern(number, shape=(3, 4)):
    """No element is zero, which is what a hole would read as."""
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape) + 1000 * number


def whole_steps(path, name="u"):
    """Those that are listed, each of which must have its pattern."""
    reader, steps = read_archive(path).get(name, (None, []))
    if steps:
        found = reader.read_steps([step.number for step in steps], ())
        assert_array_equal(found, [pattern(step.number, step.shape) for step in steps])
    return [step.number for step in steps]


def local_step(number, arrays, attrs=None, task="sim", ranks=None):
    """`attrs` are those of all blocks, or a list with those of each. `ranks` has each one's."""
    arrays = list(map(np.asarray, arrays))
    own = attrs if isinstance(attrs, list) else [attrs or {}] * len(arrays)
    ranks = ranks or [0] * len(arrays)
    blocks = [
        ArchivedBlock(task, rank, ranks[:k].count(rank), array.shape, own[k])
        for k, (rank, array) in enumerate(zip(ranks, arrays, strict=True))
    ]
    is_joined = len({array.shape[1:] for array in arrays}) == 1
    whole = np.concatenate([array if is_joined else array.ravel() for array in arrays])
    step = step_of(number, blocks, whole.shape if is_joined else None, whole.dtype)
    return NewStep(step, LoadedElements(whole))
