"""The calls to the Zarr library: metadata for new arrays, and their chunks."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from hetstage.archives.model import Shape
from hetstage.base.extras import needs

with needs("zarr", "a Zarr archive"):
    import zarr
    from zarr.codecs import BloscCodec, GzipCodec
    from zarr.core.array import AsyncArray
    from zarr.errors import UnstableSpecificationWarning
    from zarr.storage import LocalStore, MemoryStore, StorePath

Metadata = dict[str, Any]


def describe(chunks: Shape, shape: Shape, dtype: np.dtype[Any], compression: str) -> Metadata:
    """The metadata of an array with no steps. Raises for a dtype that Zarr lacks."""
    documents: dict[str, Any] = {}
    compressors: Any = {
        # Shuffling the bytes of numbers makes them compress better, and faster.
        "zstd": [BloscCodec(cname="zstd", clevel=1, shuffle="shuffle", typesize=dtype.itemsize)],
        "gzip": [GzipCodec(level=1)],
        "none": [],
    }[compression]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnstableSpecificationWarning)  # For text and records.
        array = zarr.create_array(
            MemoryStore(documents),
            shape=(0, *shape),
            chunks=chunks,
            dtype=dtype,
            compressors=compressors,
            # All chunks are stored, so this is what other programs read for one that is lost.
            fill_value=np.nan if dtype.kind == "f" else None,
            zarr_format=3,
        )
    if not np.can_cast(dtype, array.dtype, "equiv"):
        raise ValueError(f"it would become {array.dtype}")
    return dict(json.loads(documents["zarr.json"].to_bytes()))


def open_array(folder: Path, metadata: Metadata, count: int, read_only: bool = False) -> Any:
    """Opens the array with this metadata and `count` steps, ignoring the stored metadata."""
    sized: Any = metadata | {"shape": [count, *metadata["shape"][1:]]}
    where = StorePath(LocalStore(folder, read_only=read_only))
    return zarr.Array(AsyncArray(sized, where, {"write_empty_chunks": True}))
