"""A folder in which a test writes programs and a workflow, and runs `hetstage` as a user would."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from hetstage.errors import WorkflowError
from hetstage.workflow.plan.loader import WorkflowFile

# Programs order their events through files in the project's folder, never by sleeping.
PRELUDE = """\
import os, signal, sys, time

rank, ranks = int(os.environ["HETSTAGE_RANK"]), int(os.environ["HETSTAGE_RANKS"])
iteration, attempt = int(os.environ["HETSTAGE_ITERATION"]), int(os.environ["HETSTAGE_ATTEMPT"])
copy, copies = int(os.environ["HETSTAGE_COPY"]), int(os.environ["HETSTAGE_COPIES"])

def mark(name, text=""):
    with open(f"{name}.{os.getpid()}", "w") as file:
        file.write(str(text))
    os.rename(file.name, name)

def until(condition):
    while not (os.path.exists(condition) if isinstance(condition, str) else condition()):
        time.sleep(0.01)

"""
STAGE_PRELUDE = "import numpy as np, hetstage as hs\nstage = hs.connect()\n"


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    folder: Path

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def states(self):
        return {name: task["status"] for name, task in self.summary["tasks"].items()}

    def log(self, task):
        return (self.folder / "logs" / f"{task}.log").read_text()

    def lines(self, task):
        """What its programs have printed."""
        return [line for line in self.log(task).splitlines() if not line.startswith("[hetstage]")]

    def jobs(self, task):
        jobs = self.summary["tasks"][task]["jobs"]
        return [(job["iteration"], job["attempt"], job["status"]) for job in jobs]


class Project:
    def __init__(self, path, scratch):
        self.path = path
        self.scratch = scratch
        self._token = secrets.token_hex(8)
        self.env = {name: x for name, x in os.environ.items() if not name.startswith("SLURM_")}
        self.env |= {"PROJECT_TOKEN": self._token, "TMPDIR": str(scratch)}
        #: What precedes `hetstage`.
        self.prefix = []
        #: Processes on other hosts may outlast the launcher by a moment.
        self.is_distributed = False

    def write(self, name, text):
        (self.path / name).write_text(textwrap.dedent(text).lstrip("\n"))
        return self.path / name

    def programs(self, **sources):
        """Writes NAME.py for each. Those that mention `stage` start out connected."""
        for name, source in sources.items():
            prelude = PRELUDE + (STAGE_PRELUDE if "stage." in source else "")
            self.write(f"{name}.py", prelude + textwrap.dedent(source))

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        command = [*self.prefix, sys.executable, "-m", "hetstage", *arguments]
        return subprocess.Popen(
            command, cwd=self.path, env=self.env, start_new_session=True, **options
        )

    def finish(self, process):
        out, err = process.communicate(timeout=90)
        assert self.is_distributed or self.processes() == []
        return Outcome(process.returncode, out, err, self.path / "run")

    def hetstage(self, *arguments):
        return self.finish(self.start(*arguments))

    def launch(self, workflow, *arguments, **options):
        self.write("workflow.yaml", workflow)
        return self.start("run", "workflow.yaml", "--run-dir", "run", *arguments, **options)

    def run(self, workflow, *arguments, status=0):
        outcome = self.finish(self.launch(workflow, *arguments))
        assert outcome.status == status, outcome.out + outcome.err
        return outcome

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def marked(self, name):
        """Waits for a program's `mark(name, text)`, and returns the text."""
        self.until((self.path / name).exists)
        return (self.path / name).read_text()

    def summary(self):
        """Of the run that goes on, once it has one."""
        return json.loads(self.marked("run/summary.json"))

    def processes(self):
        """All that descend from this project's commands, wherever they have moved since."""
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if self._token.encode() in environ.read_bytes():
                    found.append(int(environ.parent.name))
        return found


@pytest.fixture
def project(tmp_path):
    # Open MPI puts sockets below TMPDIR, and their paths must be short.
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(tmp_path, Path(scratch))
        yield project
        for pid in (left := project.processes()):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        assert left == []
        assert list(project.scratch.iterdir()) == []


@pytest.fixture
def load(tmp_path):
    (tmp_path / "sim.py").touch()

    def load(content, **overrides):
        file = tmp_path / "w.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return WorkflowFile(file).resolve(overrides, tmp_path / "run")

    return load


def refusal(load, content, **overrides):
    with pytest.raises(WorkflowError) as caught:
        load(content, **overrides)
    return [line.partition("w.yaml:")[2] for line in str(caught.value).splitlines()]


@pytest.fixture
def open_mpi():
    """What makes mpi4py load Open MPI. The launcher must then find the mpiexec by itself."""
    if not shutil.which("mpiexec.openmpi"):
        pytest.skip("Open MPI is not installed")
    return {"MPI4PY_LIBMPI": "libmpi.so.40"}


def quick_under(family):
    """For a test that takes `mpi`: under the other MPI, it is marked `full`."""
    families = [
        name if name == family else pytest.param(name, marks=pytest.mark.full)
        for name in ("MPICH", "Open MPI")
    ]
    return pytest.mark.parametrize("mpi", families, indirect=True)


@pytest.fixture(params=["MPICH", "Open MPI"])
def mpi(request, project):
    if request.param == "Open MPI":
        project.env |= request.getfixturevalue("open_mpi")
    return request.param
