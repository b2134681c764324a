"""What servers are started with, checked."""

import dataclasses
import json
import numbers
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hetstage._engine import check_count
from hetstage.arrays import kernels as _kernels
from hetstage.base import paths
from hetstage.base.host import memory_limit, usable_cpus
from hetstage.base.sizes import parse_size

POLICIES = ("rad", "rasar", "rasia", "sahr")
MAX_THREADS = 256
MAX_SERVERS = 4096
MAX_MOVERS = 16
DEFAULT_SILENCE_SECONDS = 15

# NumPy's BLAS would otherwise start a spinning thread for every core in every server.
SERVER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    """Paths are absolute, or empty for none. Each server replaces a 0 with its host's default."""

    servers: int
    stores: list[int]  # The servers that keep blocks. The others relay.
    topology: dict[str, str]  # The rack or switch of each host.
    listen: str  # The address for TCP. If empty, only what the group itself needs.
    interface: str  # The network interface that the group uses; empty for that of the route.
    token: str
    silence_seconds: float
    memory_bytes: int
    policy: str
    spill_folder: str
    spill_bytes: int
    gpu_memory_bytes: int  # For each GPU; 0 for none.
    plugins: list[str]
    kernels: str
    threads: int
    movers: int  # The ranks of each server, in a private group.
    directory: str
    is_temporary: bool  # Whether `directory` is removed when the service ends.
    trace_file: str
    epoch: float
    working_folder: str
    # The rest is for a persistent service. Each server has a subfolder in this and in
    # `spill_folder`.
    keep_folder: str = ""
    restore_folder: str = ""
    salvage: bool = False
    patience_seconds: float = 0

    def to_json(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode() + b"\n"


def make_settings(
    memory: int | str | None = None,
    policy: str = "sahr",
    *,
    servers: int = 1,
    stores: Sequence[int] | None = None,
    topology: Mapping[str, str] | None = None,
    listen: str | None = None,
    interface: str | None = None,
    silence: float = DEFAULT_SILENCE_SECONDS,
    spill: bool | PathLike = True,
    spill_limit: int | str | None = None,
    gpu_memory: int | str | None = None,
    plugins: PathLike | Iterable[PathLike] = (),
    kernels: str = "native",
    threads: int | None = None,
    movers: int = 1,
    directory: PathLike | None = None,
    trace: PathLike | None = None,
) -> Settings:
    """Takes the arguments of `serve`, and the others as in `Settings`."""
    if str(policy).lower() not in POLICIES:
        raise ValueError(f"there is no policy {policy!r}. Use one of: {', '.join(POLICIES)}.")
    _kernels.load(kernels)
    if threads is not None and not 1 <= check_count("threads", threads) <= MAX_THREADS:
        raise ValueError(f"threads is {threads}. Use 1 to {MAX_THREADS}.")
    if not 1 <= check_count("servers", servers) <= MAX_SERVERS:
        raise ValueError(f"servers is {servers}. Use 1 to {MAX_SERVERS}.")
    if not isinstance(silence, numbers.Real) or not 1 <= float(silence) <= 86400:
        raise ValueError(f"silence is {silence!r}. Use 1 to 86400 seconds.")
    if listen is not None and not (isinstance(listen, str) and listen.split() == [listen]):
        raise ValueError(f'listen is {listen!r}. Give an address of this host, or "0.0.0.0".')
    memory_bytes = 0 if memory is None else parse_size(memory)
    limit_bytes = 0 if spill_limit is None else parse_size(spill_limit)
    files = [plugins] if isinstance(plugins, str | os.PathLike) else plugins or ()
    plugin_files = list(dict.fromkeys(map(_plugin_file, files)))
    service = "" if directory is None else _folder("directory", directory)
    if isinstance(spill, bool):
        spill_folder = (service or tempfile.gettempdir()) if spill else ""
    else:
        spill_folder = _folder("spill", spill)
    is_temporary = not service and (servers > 1 or listen is not None)
    return Settings(
        servers=int(servers),
        stores=list(range(servers) if stores is None else stores),
        topology=dict(topology or {}),
        listen=listen or "",
        interface=interface or "",
        token=secrets.token_hex(16),
        silence_seconds=float(silence),
        memory_bytes=memory_bytes,
        policy=policy.lower(),
        spill_folder=spill_folder,
        spill_bytes=limit_bytes,
        gpu_memory_bytes=0 if gpu_memory in (None, 0) else parse_size(gpu_memory),
        plugins=plugin_files,
        kernels=kernels,
        threads=int(threads or 0),
        movers=movers,
        directory=tempfile.mkdtemp(prefix="hetstage-") if is_temporary else service,
        is_temporary=is_temporary,
        trace_file="" if trace is None else str(paths.expanded(trace).absolute()),
        epoch=time.time(),
        working_folder=str(Path.cwd()),
    )


def for_this_host(settings: Settings, servers_here: int) -> Settings:
    """With the defaults filled in. The spill folder is taken to be shared by all servers."""
    spill_bytes = settings.spill_bytes
    if settings.spill_folder:
        free_bytes = shutil.disk_usage(_folder("spill", settings.spill_folder)).free
        spill_bytes = spill_bytes or free_bytes * 9 // 10 // len(settings.stores)
    memory_bytes = memory_limit() // 4
    if settings.keep_folder:  # Some is left for the journals, and for others.
        memory_bytes = min(memory_bytes, shutil.disk_usage(settings.keep_folder).total // 2)
    cores = usable_cpus()
    return dataclasses.replace(
        settings,
        memory_bytes=settings.memory_bytes or memory_bytes // servers_here,
        spill_bytes=spill_bytes,
        gpu_memory_bytes=settings.gpu_memory_bytes // servers_here,
        threads=settings.threads or min(max(cores // 4 // servers_here, 1), 8),
    )


def _folder(what: str, folder: PathLike) -> str:
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"{what} is {folder!r}. Give the path of a folder.")
    path = paths.expanded(folder).absolute()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise ValueError(
            f"{what}: cannot write in {path} ({error.strerror}). Name a folder of your own."
        ) from None
    return str(path)


def _plugin_file(file: PathLike) -> str:
    path = paths.real(file)
    if not path.is_file():
        raise ValueError(f"there is no plugin file {path}. Name a Python file that uses @hs.reorg.")
    return str(path)
