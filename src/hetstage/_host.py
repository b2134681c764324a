"""What Linux says of this host."""

import os
import socket
from pathlib import Path


def memory_limit(root: Path = Path("/")) -> int:
    """The host's memory, or the tightest limit of this process' control groups."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        inner = Path(group.lstrip("/"))
        for folder in (inner, *inner.parents):
            file = root / "sys/fs/cgroup" / mount / folder / name
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits)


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
