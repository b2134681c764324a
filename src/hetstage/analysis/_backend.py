"""`xarray.open_dataset(..., engine="hetstage")`.

xarray imports every installed engine whichever it is asked for, so this imports little.
"""

import os
from collections.abc import Iterable
from typing import Any

import xarray as xr


class Backend(xr.backends.BackendEntrypoint):
    description = "A hetstage service, the folder of a run, or a run's archive"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        names: str | Iterable[str] | None = None,
        step: int | Iterable[int] | None = None,
        timeout: float | None = None,
    ) -> xr.Dataset:
        from hetstage.analysis._opening import open_dataset

        dropped = [drop_variables] if isinstance(drop_variables, str) else [*(drop_variables or ())]
        address = os.fspath(getattr(filename_or_obj, "address", filename_or_obj))
        return open_dataset(address, names, step, timeout, dropped)
