"""A run's archives as sources of lazy arrays."""

from pathlib import Path

import numpy as np

from hetstage.analysis._stacks import StepLayout
from hetstage.archives import ArchivedStep, Reader, read_archive
from hetstage.archives.partition import without_blocks
from hetstage.workflow.launch.archive_ids import own_archive
from hetstage.workflow.plan.run_folder import RunFolder

Contents = dict[str, tuple[Reader, list[StepLayout]]]


def archives_of(folder: Path) -> dict[str, Path]:
    """The existing archives of the run in `folder`, by variable. Empty if it is no run's folder."""
    run = RunFolder(folder)
    try:
        given = run.archives() if run.resolved.is_file() else {}
    except ValueError as error:
        raise ValueError(f"cannot read the run in {folder}: {error}") from None
    return {name: path for name, path in given.items() if path.exists()}


def own_of(folder: Path, archives: dict[str, Path]) -> list[Path]:
    return sorted({own_archive(RunFolder(folder), name, path) for name, path in archives.items()})


def _layout_of(step: ArchivedStep) -> StepLayout:
    no_blocks = np.empty((0, len(step.shape), 2), np.int64)
    return StepLayout(
        step.number, step.shape, step.dtype, without_blocks(step.attrs), no_blocks, ()
    )


def contents_of(path: Path) -> Contents:
    return {
        name: (reader, list(map(_layout_of, steps)))
        for name, (reader, steps) in read_archive(path).items()
    }
