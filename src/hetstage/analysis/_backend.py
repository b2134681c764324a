"""`xarray.open_dataset(..., engine="hetstage")`.

xarray imports every installed engine whichever it is asked for, so this imports little.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr


class Backend(xr.backends.BackendEntrypoint):
    description = "A hetstage service, the folder of a run, or a run's archive"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mask_and_scale: bool | Mapping[str, bool] = True,
        decode_times: Any = True,
        decode_timedelta: Any = False,
        use_cftime: bool | Mapping[str, bool] | None = None,
        concat_characters: bool | Mapping[str, bool] = False,
        decode_coords: bool | str = True,
        names: str | Iterable[str] | None = None,
        step: int | Iterable[int] | None = None,
        timeout: float | None = None,
    ) -> xr.Dataset:
        from hetstage.analysis._open_dataset import open_dataset

        dropped = [drop_variables] if isinstance(drop_variables, str) else [*(drop_variables or ())]
        address = os.fspath(getattr(filename_or_obj, "address", filename_or_obj))
        decoding = {
            "mask_and_scale": mask_and_scale,
            "decode_times": decode_times,
            "decode_timedelta": decode_timedelta,
            "use_cftime": use_cftime,
            "concat_characters": concat_characters,
            "decode_coords": decode_coords,
        }
        return open_dataset(address, names, step, timeout, dropped, decoding)
