"""Sizes in bytes, as people write them."""

import operator

from hetstage import _engine

_MOST_BYTES = 1 << 60
_PREFIXES = "KMGTP"


def parse_size(size: int | float | str) -> int:
    """Bytes, from a number or text such as "2GiB". "GB" is 10**9; "G" is 2**30, as in Slurm."""
    if isinstance(size, str):
        size_bytes = _engine.parse_size(" ".join(size.split()).encode(errors="replace"))
        if size_bytes is None:
            raise ValueError(
                f'{size!r} is not a size. Write it as "512MiB", "2GiB" or "1.5GB", up to 1024 PiB.'
            )
    elif isinstance(size, float) and size.is_integer():
        size_bytes = int(size)
    elif isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f'{size!r} is not a size. Give whole bytes, or text such as "2GiB".')
    else:
        size_bytes = operator.index(size)
    if not 0 < size_bytes <= _MOST_BYTES:
        raise ValueError(f"the size {size!r} is out of range. Use 1 byte to 1024 PiB.")
    return size_bytes


def format_size(size_bytes: float) -> str:
    """Such as "1.5 GiB"."""
    power = min(max(int(size_bytes).bit_length() - 1, 0) // 10, len(_PREFIXES))
    if power == 0:
        return f"{size_bytes:.0f} B"
    return f"{size_bytes / 1024**power:.1f} {_PREFIXES[power - 1]}iB"
