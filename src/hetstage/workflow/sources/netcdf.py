"""The variables of netCDF files, classic or not, as xarray gives them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hetstage._extras import needs
from hetstage.workflow.sources import classic
from hetstage.workflow.sources.stored import StoredStep, no_such

with needs("netcdf", "a netCDF source"):
    import netCDF4
    import xarray as xr

    from hetstage.workflow.sources import cf


@contextmanager
def opened(
    path: Path, name: str, steps: str | None, decode: bool
) -> Iterator[Iterator[StoredStep]]:
    classic.check_whole(path)
    group, _, own = name.strip("/").rpartition("/")
    with netCDF4.Dataset(path) as file:
        names = list(_names(file, "variables"))
        if (full := f"/{name.strip('/')}") not in names:
            if full in _names(file, "dimensions"):
                raise ValueError(f"{own!r} is only a dimension, with no values. Name a variable.")
            raise no_such("variable", name, names)
    with xr.open_dataset(path, engine="netcdf4", group=group or None, **cf.UNDECODED) as raw:
        yield cf.steps_in(raw, own, steps, decode)


def _names(group: Any, kind: str) -> Iterator[str]:
    yield from (f"{group.path.rstrip('/')}/{name}" for name in getattr(group, kind))
    for inner in group.groups.values():
        yield from _names(inner, kind)
