"""Lists of hosts, written as Slurm writes them: `login,node[01-04,07]`."""

import itertools
import math
import re
from collections.abc import Iterable

MAX_HOSTS = 4096

_ITEM = re.compile(r"(?:\[[^\]]*\]|[^\s,])+")
_RANGES = re.compile(r"\[([^\]]*)\]")
_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
_COUNTS = re.compile(r"[1-9]\d{0,4}(:\d{1,3})?", re.ASCII)
_TOO_MANY = f"there are over {MAX_HOSTS} hosts. Name fewer."


def expand(texts: Iterable[str], with_counts: bool = False) -> list[str]:
    """One item for each host, which keeps its `:CPUS` or `:CPUS:GPUS`. Raises `ValueError`."""
    found: dict[str, str] = {}
    for item in (item for text in texts for item in _ITEM.findall(text)):
        pattern, colon, counts = item.partition(":")
        if colon and not with_counts:
            remedy = "Give the name alone; counts belong in the top-level `hosts`."
            raise ValueError(f"{item!r} has a count. {remedy}")
        if colon and not _COUNTS.fullmatch(counts):
            raise ValueError(f"{item!r} has bad counts. Write HOST, HOST:CPUS or HOST:CPUS:GPUS.")
        for name in _names(pattern):
            if not _NAME.fullmatch(name):
                raise ValueError(f"{pattern!r} cannot name a host. Write node1, or node[01-04].")
            if name in found:
                raise ValueError(f"{name!r} is listed twice. Remove one.")
            found[name] = name + colon + counts
        if len(found) > MAX_HOSTS:
            raise ValueError(_TOO_MANY)
    if not found:
        raise ValueError("this names no host. Write node1,node2 or node[01-04].")
    return list(found.values())


def names(text: str) -> list[str]:
    """The names in a host list, unchecked and with any repeats. Raises `ValueError`."""
    return [name for item in _ITEM.findall(text) for name in _names(item)]


def _names(pattern: str) -> list[str]:
    parts = [_numbers(p) if i % 2 else [p] for i, p in enumerate(_RANGES.split(pattern))]
    if math.prod(map(len, parts)) > MAX_HOSTS:
        raise ValueError(_TOO_MANY)
    return ["".join(choice) for choice in itertools.product(*parts)]


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for span in ranges.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*", span)
        if not match or (last := int(match[2] or match[1])) < (first := int(match[1])):
            raise ValueError(f"[{ranges}] is not a range of numbers. Write it as [01-04,07].")
        if len(numbers) + last - first >= MAX_HOSTS:
            raise ValueError(_TOO_MANY)
        numbers += [str(number).zfill(len(match[1])) for number in range(first, last + 1)]
    return numbers
