"""Who moves the arrays: hetstage in its several uses, and its peers with their settings."""

from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.exchange.cases import Case, Pattern


@dataclass(frozen=True)
class Contender:
    """Those that share a `name` are one peer with several settings, of which the fastest counts."""

    name: str
    label: str
    #: The module of this package that sends and receives, and its source in `c/`.
    transport: str
    #: Which of that module's ways.
    mode: str = ""
    #: The reader's. Writers always have C order.
    layout: str = "C"
    settings: tuple[tuple[str, str], ...] = ()
    environment: tuple[tuple[str, str], ...] = ()
    #: How many steps the writer can be ahead of the reader. hetstage has its default.
    queue: int = 4
    #: Whose hetstage, if not the one that is installed.
    checkout: Path | None = None

    @property
    def is_peer(self) -> bool:
        return self.transport != "staged"


def _to_fortran(contender: Contender) -> Contender:
    name, label = f"{contender.name}-to-f", f"{contender.label}, C to F"
    return replace(contender, name=name, label=label, layout="F")


PLAIN = Contender("hetstage", "hetstage", "staged", "plain")
STEP = Contender("step", "in `stage.step`", "staged", "step")
VIEW = Contender("view", "`reserve` + `view`", "staged", "view")
SUM_VIEW = Contender("sum-view", "over a view", "staged", "sum_view")
SUM_PRIVATE = Contender("sum-private", "over a private array", "staged", "sum_private")
MPI = Contender("mpi", "MPI", "direct", queue=1)
H5PY = Contender("h5py", "h5py files", "files", queue=2)
PLAIN_TO_F, MPI_TO_F, H5PY_TO_F = map(_to_fortran, (PLAIN, MPI, H5PY))


_ADIOS2_ENVIRONMENT = {
    "ATOM_SERVER_HOST": "",  # Or SST tries to register its names with a public server.
    "UCX_TLS": "self,shm",
    "UCX_RCACHE_ENABLE": "n",  # Shared memory needs no registration, and SST's threads race in it.
    # ADIOS2 allocates a buffer for each step. These keep its pages, where glibc would unmap them.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
}


def _adios2(engine: str, queue: int, settings: dict[str, str], **environment: str) -> Contender:
    return Contender(
        engine.lower(),
        f"ADIOS2 {engine}",
        "adios",
        engine,
        settings=tuple(settings.items()),
        environment=tuple((_ADIOS2_ENVIRONMENT | environment).items()),
        queue=queue,
    )


def _with_and_without_cma(contender: Contender, case: Case) -> list[Contender]:
    """MPICH moves a message of 8 KiB or more with one copy between processes, or if told to, with
    two through shared memory. Which is faster depends on the size and on the type's gaps."""
    return [
        replace(contender, environment=(*contender.environment, ("MPIR_CVAR_CH4_CMA_ENABLE", on)))
        for on in (["1", "0"] if case.size_bytes >= 8192 else ["1"])
    ]


def _ssc(case: Case) -> list[Contender]:
    """Where nothing can be locked, the naive mode saves making an MPI window for each step."""
    settings = {"EngineMode": "naive"} if case.pattern is Pattern.CHANGING else {}
    return _with_and_without_cma(_adios2("SSC", 1, settings), case)


def _sst(case: Case) -> list[Contender]:
    """With the default marshalling, and with the older one that suits the size."""
    small = case.size_bytes < 1 << 20
    queue = 32 if small else 2
    settings = {
        "DataTransport": "UCX",
        "NetworkInterface": "lo",
        "QueueLimit": str(queue),
        "SpeculativePreloadMode": "OFF",
    }
    # From a local array of many blocks, FFS gives wrong elements, and BP has failed.
    methods = ["BP5"] if case.local_blocks else ["BP5", "FFS" if small else "BP"]
    return [_adios2("SST", queue, settings | {"MarshalMethod": method}) for method in methods]


def baseline(checkout: Path) -> Contender:
    return replace(PLAIN, name="baseline", label="the other checkout", checkout=checkout)


def of(group: str, case: Case) -> list[Contender]:
    mpi = _with_and_without_cma(MPI, case)
    if group in ("one-to-one", "sweep"):
        return [PLAIN, STEP, *_ssc(case), *_sst(case), *mpi]
    if case.local_blocks:
        return [PLAIN, *_sst(case)]
    return {
        "blocks": [PLAIN],
        "idle": [PLAIN],
        "layouts": [PLAIN, PLAIN_TO_F, VIEW, MPI, MPI_TO_F, H5PY, H5PY_TO_F],
        "sums": [SUM_VIEW, SUM_PRIVATE],
    }.get(group, [PLAIN, STEP, *mpi])
