"""The variables of hetstage's own archives, with their step numbers and attrs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from hetstage.archives import ArchivedVariable, read_archive
from hetstage.workflow.jobs.sources.stored import StoredStep, not_found_error


@contextmanager
def opened(path: Path, name: str, steps: str | None) -> Iterator[Iterator[StoredStep]]:
    """`name` is `/VARIABLE`, or `/VARIABLE/STEP`."""
    variables, own = read_archive(path), name.removeprefix("/")
    variable, _, number = (own, "", "") if own in variables else own.rpartition("/")
    if variable not in variables or not (number.isdecimal() or variable == own):
        raise not_found_error("variable", name, [f"/{other}" for other in variables])
    found = [s for s in _steps(variables[variable]) if not number or s.number == int(number)]
    if number and not found:
        raise ValueError(f"the archive has no step {number} of {variable!r}. Name another.")
    if steps not in (None, "step"):
        raise ValueError(f"`steps` is {steps!r}, but an archive has its own. Write `steps: step`.")
    if steps is None and len(found) != 1:
        one = f", or name one: `:/{variable}/{found[-1].number}`" if found else ""
        cause = f"the archive has {len(found)} steps of {variable!r}"
        raise ValueError(f"{cause}. Add `steps: step` for all of them{one}.")
    yield iter(found if steps else [replace(found[0], number=0)])


def _steps(variable: ArchivedVariable) -> Iterator[StoredStep]:
    for step in variable.steps:
        read = partial(variable.reader.read, step.number)
        yield StoredStep(step.shape, step.dtype, read, step.attrs, step.number)
