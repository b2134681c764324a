"""Building coarray programs, and running them on persistent coarrays."""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hetstage.programs.find_mpi import SCRATCH_VARIABLES
from hetstage.programs.mpiexec import OPEN_MPI, Mpiexec
from hetstage.storage import _coarrays

HERE = Path(__file__).parent
COMPILER = shutil.which("caf.openmpi")
MPIEXEC = Mpiexec("mpiexec.openmpi", OPEN_MPI)
#: Open MPI otherwise spins, sleeps a second after a failure, and leaves files in /dev/shm then.
BRISK = {"OMPI_MCA_mpi_yield_when_idle": "1", "OMPI_MCA_odls_base_sigkill_timeout": "0"}


def build(source, folder, *options):
    program = folder / source.stem
    subprocess.run([COMPILER, *options, source, "-o", program], cwd=folder, check=True)
    return program


def mpi_environment(scratch):
    private = [*SCRATCH_VARIABLES, "OMPI_MCA_btl_vader_backing_directory"]
    private += [f"OMPI_MCA_osc_{part}_backing_directory" for part in ("sm", "rdma")]
    return os.environ | BRISK | dict.fromkeys(private, scratch) | {"OMPI_MCA_pml": "ob1"}


@dataclass
class Outcome:
    status: int
    output: str
    errors: str

    @property
    def shown(self):
        """The rows that the program showed, but for that which announces a crash."""
        rows = [line.split()[1:] for line in self.output.splitlines() if line.startswith("=")]
        return [list(map(int, row)) for row in rows if row[:1] != ["-1"]]

    @property
    def was_killed(self):
        """The status may be that of an image which noticed it."""
        return self.status != 0 and not re.search("coarrays of image|SIGSEGV|SIGBUS", self.errors)

    @property
    def said(self):
        """But for the advice on the cost of checkpoints, which any slow disk may earn."""
        lines = [line for line in self.errors.splitlines() if line.startswith("hetstage: ")]
        return [line for line in lines if "Set PCAF_SYNCFREQ=" not in line]


@dataclass
class Job:
    """A program and the folder of its coarrays. Settings are PCAF_* variables, in lower case."""

    program: Path
    folder: Path

    def arguments(self, scratch, *words, images=2, before=(), **settings):
        env = mpi_environment(scratch)
        env |= _coarrays.environment(self.folder, env)
        env |= {f"PCAF_{name.upper()}": str(value) for name, value in settings.items()}
        command = [*MPIEXEC.command(images, []), *before, self.program, *words]
        return {"args": list(map(str, command)), "env": env, "text": True}

    def run(self, *words, before=(), **options):
        with tempfile.TemporaryDirectory() as scratch:
            # Not through the launcher, which may drop the last lines of a job that it kills.
            files = [Path(scratch, name) for name in ("output", "errors")]
            before = ["sh", "-c", 'exec "$@" >>"$0/output" 2>>"$0/errors"', scratch, *before]
            arguments = self.arguments(scratch, *words, before=before, **options)
            done = subprocess.run(**arguments, capture_output=True, input="", timeout=100)
            output, errors = (file.read_text() if file.exists() else "" for file in files)
        return Outcome(done.returncode, output, errors + done.stderr)

    def ends(self, *words, **options):
        outcome = self.run(*words, **options)
        assert outcome.status == 0, outcome.errors
        return outcome.shown

    def crashes(self, *words, **options):
        outcome = self.run(*words, **options)
        assert outcome.was_killed, outcome.errors
        return outcome.shown

    def refuses(self, *words, **options):
        """The one error. It checks that no file has changed."""
        before = self.files()
        outcome = self.run(*words, **options)
        assert outcome.status == 1, outcome.errors
        assert self.files() == before
        (error,) = [line for line in outcome.said if line.startswith("hetstage: coarrays of")]
        return error

    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.glob("*")}


def check_march(outcome, passed):
    """Of the case `marches`, after runs that got past that step. Returns the last that is known."""
    for steps in outcome.shown[:1]:
        assert len(set(steps)) == 1
        assert steps[0] >= passed
        passed = steps[0]
    for wrong in outcome.shown[1:]:
        assert not any(wrong)
    return max([passed, *map(int, re.findall(r"^passed (\d+)\n", outcome.output, re.MULTILINE))])
