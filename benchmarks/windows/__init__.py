"""Put, Get and a hash table on storage windows, against the same MPI's windows in memory."""

import shutil
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks import harness
from hetstage.programs import find_mpi
from hetstage.programs.mpiexec import Mpiexec
from hetstage.programs.program import base_environment
from hetstage.storage._windows_environment import environment

HERE = Path(__file__).parent
#: What is shown without a target.
FIRST_TOUCH = "First put of 1 MiB"


def measure(
    mpiexec: Mpiexec, mpicc: str, folder: Path, mib: int, rounds: int
) -> dict[str, tuple[float, float]]:
    """Each operation's median seconds in memory and on storage."""
    program = folder / "transfers"
    include = f"-I{HERE.parents[1] / 'workflows/hash-table'}"
    build = [mpicc, "-O2", include, str(HERE / "transfers.c"), "-o", str(program), "-ldl"]
    subprocess.run(build, check=True)
    # Open MPI's direct path, for memory too. Its default, in 4.1, crashes on the table's atomics.
    env = {"OMPI_MCA_osc": "sm"} | base_environment()
    env |= dict.fromkeys(find_mpi.SCRATCH_VARIABLES, str(folder))
    env |= environment([str(program)], None, env)
    command = [*mpiexec.command(2, []), program, str(mib), str(rounds)]
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for line in subprocess.check_output(command, cwd=folder, env=env, text=True).splitlines():
        operation, kind, value = line.split("|")
        seconds[operation][kind].append(float(value))
    return {
        operation: (statistics.median(each["memory"]), statistics.median(each["storage"]))
        for operation, each in seconds.items()
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--folder", default=".", help="on the file system to measure")
    parser.add_argument("--mib", type=int, default=64, help="the size of each rank's window")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args(argv)
    mib, rounds = (1, 1) if arguments.quick else (arguments.mib, arguments.rounds)
    print(harness.hardware(), end="\n\n")
    rows, targets = [], []
    families: dict[str | None, Mpiexec] = {}
    for mpiexec in find_mpi.mpiexecs():
        families.setdefault(mpiexec.family, mpiexec)
    for mpiexec in families.values():
        path = Path(mpiexec.path)
        if not (mpicc := shutil.which(path.with_name(path.name.replace("mpiexec", "mpicc")))):
            continue
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            results = measure(mpiexec, mpicc, Path(folder).absolute(), mib, rounds)
        for operation, (memory, storage) in results.items():
            rows.append((mpiexec.family, operation, *map(harness.duration, (memory, storage))))
            if operation != FIRST_TOUCH:
                what = f"{operation}, {mpiexec.family}: storage over memory"
                targets.append(harness.at_most(what, storage / memory, 1.1))
    harness.print_table(("MPI", "operation", "memory", "storage"), rows)
    harness.print_targets(targets)
