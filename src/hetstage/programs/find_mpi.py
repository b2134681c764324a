"""Finding the mpiexec that belongs to a program's MPI library.

Under another MPI's mpiexec, N ranks silently become N worlds of one rank.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from hetstage.base.paths import PYTHON_NAME
from hetstage.errors import WorkflowError
from hetstage.programs.mpiexec import CRAY_MPICH, MPICH, OPEN_MPI, PALS, Mpiexec
from hetstage.programs.program import Program, base_environment, own_folders, which

OVERRIDE = "HETSTAGE_MPIEXEC"

#: Where Open MPI 4 and 5 put their session folders. Jobs that share one race to create it.
SCRATCH_VARIABLES = ("OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base")

_NAMES = ("mpiexec", "mpiexec.mpich", "mpiexec.openmpi")
_PROBE_SECONDS = 60
_MOST_WORDS = 32
_LOADING = re.compile("^LD_|^PYTHON|PATH$|MPI")
_ABORT_NOTES = (
    rb"Abort\((?P<code>-?\d+)\) on node (?P<rank>\d+)",
    rb"MPI_ABORT was invoked on rank (?P<rank>\d+) in communicator MPI_COMM_WORLD"
    rb"\s+(?:with errorcode|Proc: \S+\s+Errorcode:) (?P<code>-?\d+)",
)
_MPI4PY_PROBE = (
    "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; "
    "print(MPI.Get_library_version())"
)


def choose_mpiexec(program: Program | None) -> Mpiexec:
    """The first mpiexec that suits `program`, or any. Raises `WorkflowError` if there is none."""
    wanted = library_family(program) if program else None
    unsuitable = []
    for mpiexec in mpiexecs(own_folders(program.cwd, program.env) if program else ()):
        if mpiexec.suits(wanted):
            return mpiexec
        unsuitable.append(mpiexec)
    if not unsuitable or not program:
        raise WorkflowError(
            "it needs MPI, and there is no mpiexec beside Python or on PATH. Load your cluster's "
            f"MPI module, run `pip install 'hetstage[mpich]'`, or set {OVERRIDE}."
        )
    user = "its mpi4py" if program.python else Path(program.argv[0]).name
    raise WorkflowError(
        f"MPI mismatch: {user} uses {wanted}, but {unsuitable[0].path} belongs to "
        f"{unsuitable[0].family}, so its ranks would not form one world. "
        f"Set {OVERRIDE} to the mpiexec of {wanted}, or put that on PATH and unset {OVERRIDE}."
    )


def mpiexecs(first: Sequence[str] = ()) -> Iterator[Mpiexec]:
    """`$HETSTAGE_MPIEXEC` alone if set.

    Else those in `first`, beside the interpreter, and on PATH.
    """
    if override := os.environ.get(OVERRIDE):
        if not (path := shutil.which(override)):
            raise WorkflowError(
                f"{OVERRIDE} is {override!r}, which is no program. Fix or unset it."
            )
        yield _identify(str(Path(path).absolute()))
        return
    seen = set()
    for folder in (*first, str(Path(sys.executable).parent), *os.get_exec_path()):
        for name in _NAMES:
            if (path := shutil.which(name, path=folder)) and Path(path).resolve() not in seen:
                seen.add(Path(path).resolve())
                yield _identify(str(Path(path).absolute()))


def library_family(program: Program) -> str | None:
    """The MPI that `program` would load, if that can be told without running it."""
    if (family := _own_family(program)) or os.environ.get(OVERRIDE):
        return family
    named = {_own_family(inner) for inner in _named_programs(program)} - {None}
    return named.pop() if len(named) == 1 else program.usual_mpi


def _named_programs(wrapper: Program) -> Iterator[Program]:
    """The programs among a wrapper's arguments, as after `env`, `valgrind` or `sh -c`."""
    words = [] if wrapper.python else re.findall(r"[^\s;&|()<>'\"]+", " ".join(wrapper.argv[1:]))
    for word in dict.fromkeys(words[:_MOST_WORDS]):
        if path := which(word, wrapper.cwd, wrapper.env):
            python = path if PYTHON_NAME.fullmatch(Path(path).name) else None
            yield Program([path], wrapper.cwd, wrapper.env, python)


def _own_family(program: Program) -> str | None:
    libraries = _description(program)
    if program.python:
        return _family(libraries)
    if re.search(r"\blibmpi_(cray|gnu|intel|nvidia|aocc|amd)\w*\.so|/cray/\S*/libmpi\.", libraries):
        return CRAY_MPICH
    if re.search(r"\blibmpi\.so\.[2-9]0\b", libraries):
        return OPEN_MPI
    if re.search(r"\blibmpi(ch)?\.so\.12\b", libraries):
        return MPICH
    return None


def is_built_for_pmix(program: Program) -> bool:
    """Whether the program's MPICH speaks PMIx, and not its default, PMI."""
    return bool(re.search(r"--with-pmi(x|=pmix)\b(?!=no)|\blibpmix\.so", _description(program)))


def diagnose(output: bytes) -> tuple[str, int | None] | None:
    """Why a job failed, and at which rank, if MPICH or Open MPI says so in `output`.

    After an abort mpiexec kills all ranks alike, so nothing else tells which one it was.
    """
    if b"unsupported PMI version" in output:
        cause = "could not start MPI: mismatch between its library and this mpiexec"
        return f"{cause}; set {OVERRIDE} to the mpiexec of MPICH", None
    if b"mpi/pmi2: value not properly terminated" in output:
        cause = "could not start MPI: Slurm's pmi2 cut a long line of MPICH's short"
        return f"{cause}; write `launcher: mpiexec`, or use the site's MPI", None
    if b"GTL library is not linked" in output:
        cause = "could not start MPI: Cray MPICH is to support GPUs, and lacks its library for that"
        return (
            f"{cause}; link that, or set MPICH_GPU_SUPPORT_ENABLED to 0 in the task's `env`",
            None,
        )
    if b"Error configuring interconnect" in output:
        cause = "could not be started: Slurm could not give it the network"
        return f"{cause}; on Slingshot, run fewer MPI jobs on a node at once", None
    if b"Step limit reached" in output:
        return "could not be started: the Slurm job has had all its steps (MaxStepCount)", None
    for note in _ABORT_NOTES:
        if match := re.search(note, output):
            return f"aborted the MPI job with code {int(match['code'])}", int(match["rank"])
    return None


def _identify(path: str) -> Mpiexec:
    version = _output((path, "--version"), ())
    return Mpiexec(path, PALS if re.match(r"mpiexec version \d", version) else _family(version))


def _description(program: Program) -> str:
    """What mpi4py's MPI says of itself, or else the libraries that the program links."""
    probe = (program.python, "-c", _MPI4PY_PROBE) if program.python else ("ldd", program.argv[0])
    # Pass only variables that affect loading, so that the cache serves all iterations of a loop.
    return _output(probe, tuple(item for item in program.env.items() if _LOADING.search(item[0])))


def _family(version: str) -> str | None:
    if re.search("Open MPI|OpenRTE|open-mpi", version):
        return OPEN_MPI
    if re.search("(?i)CRAY MPICH", version):
        return CRAY_MPICH
    return MPICH if re.search(r"HYDRA|MPICH|Intel\(R\) MPI", version) else None


@functools.cache
def _output(argv: tuple[str, ...], env: tuple[tuple[str, str], ...]) -> str:
    """What a probe prints; nothing if it cannot be run."""
    try:
        return subprocess.run(
            argv,
            env=base_environment() | dict(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
