"""What Linux says of this host."""

import functools
import math
import os
import socket
from collections.abc import Iterator
from pathlib import Path


def memory_limit(root: Path = Path("/")) -> int:
    """The host's memory, or the tightest limit of this process' control groups."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _control_groups(root, "memory"):
        limits += _numbers(folder / "memory.max", folder / "memory.limit_in_bytes")
    return min(limits)


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs in this process' affinity mask, capped by the quotas of its control groups."""
    return min([len(os.sched_getaffinity(0)), *_cpu_quotas(root)])


@functools.cache
def _cpu_quotas(root: Path) -> list[int]:
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    found = (
        _numbers(*(folder / name for name in names)) for folder in _control_groups(root, "cpu")
    )
    return [math.ceil(times[0] / times[1]) for times in found if len(times) == 2]


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process' control group and its ancestors, in cgroup v1 and v2."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            inner = Path(group.lstrip("/"))
            yield from (mount / folder for folder in (inner, *inner.parents))


def _numbers(*files: Path) -> list[int]:
    """The numbers in those of the files that exist. `max` and -1 mean no limit, and are skipped."""
    texts = (file.read_text() for file in files if os.access(file, os.R_OK))
    return [int(word) for text in texts for word in text.split() if word.isdigit()]


def visible_gpus() -> tuple[str, ...]:
    """As `CUDA_VISIBLE_DEVICES` names them."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return tuple(gpu for gpu in visible.replace(",", " ").split() if gpu != "-1")
    return tuple(str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*")))


def address_towards(host: str) -> str:
    """The IPv4 address by which this host reaches that one. Raises `OSError` or `UnicodeError`."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))  # Sends nothing.
        return str(probe.getsockname()[0])
