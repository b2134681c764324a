"""The variables of netCDF files, classic or not, as xarray gives them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from hetstage.base.extras import needs
from hetstage.workflow.jobs.sources import classic
from hetstage.workflow.jobs.sources.stored import StoredStep, not_found_error

with needs("netcdf", "a netCDF source"):
    import netCDF4
    import xarray as xr

    from hetstage.workflow.jobs.sources import cf


@contextmanager
def opened(
    path: Path, name: str, steps: str | None, decode: bool
) -> Iterator[Iterator[StoredStep]]:
    classic.check_whole(path)
    full = PurePosixPath("/", name.strip("/"))
    with netCDF4.Dataset(path) as file:
        names = list(_names(file, "variables"))
        if str(full) not in names:
            if str(full) in _names(file, "dimensions"):
                cause = f"{full.name!r} is only a dimension, with no values"
                raise ValueError(f"{cause}. Name a variable.")
            raise not_found_error("variable", name, names)
    with ExitStack() as stack:
        opening = partial(xr.open_dataset, path, engine="netcdf4", **cf.UNDECODED)
        wanted = full.parents if steps else [full.parent]
        groups = [stack.enter_context(opening(group=str(group))) for group in wanted]
        yield cf.steps_in(groups, full.name, steps, decode)


def _names(group: Any, kind: str) -> Iterator[str]:
    yield from (f"{group.path.rstrip('/')}/{name}" for name in getattr(group, kind))
    for inner in group.groups.values():
        yield from _names(inner, kind)
