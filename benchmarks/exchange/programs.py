"""How each contender's ranks are started, and how its library for C is built."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

import hetstage
from benchmarks.exchange.cases import Case
from benchmarks.exchange.contenders import Contender
from hetstage.programs.program import base_environment

ROOT = Path(__file__).parents[2]
_SOURCES = Path(__file__).parent / "c"
_WORKER = ("-m", "benchmarks.exchange.worker")


class Programs:
    def __init__(self, folder: Path, adios2: Path) -> None:
        """`adios2` is the prefix of its MPI build, with its own `python` and `mpiexec`."""
        self._folder, self._adios2 = folder, adios2
        self._libraries: dict[tuple[str, Path | None], Path] = {}

    def command(self, case: Case, contender: Contender, address: Path) -> list[str | Path]:
        """Of a job whose workers connect to `address`. Its files go beside that."""
        if contender.transport == "staged":
            file = address.with_name("workflow.yaml")
            file.write_text(_workflow(case, address))
            run = address.with_name("run")
            return [sys.executable, "-m", "hetstage", "run", file, "--run-dir", run]
        mpiexec, python = "mpiexec", sys.executable
        if contender.transport == "adios":
            mpiexec, python = self._adios2 / "bin/mpiexec", self._adios2 / "bin/python"
        return [mpiexec, "-n", str(case.writers + case.readers), python, *_WORKER, address]

    def environment(self, contender: Contender) -> dict[str, str]:
        environ = base_environment()
        if contender.checkout:
            paths = [str(contender.checkout / "src"), environ.get("PYTHONPATH")]
            environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return environ | dict(contender.environment)

    def library(self, contender: Contender) -> Path:
        key = contender.transport, contender.checkout
        if key not in self._libraries:
            self._libraries[key] = path = self._folder / f"{len(self._libraries)}.so"
            flags = ["-O2", "-shared", "-fPIC", "-o", path, _SOURCES / "loop.c"]
            subprocess.run([*self._compiler(contender), *flags], env=base_environment(), check=True)
        return self._libraries[key]

    def _compiler(self, contender: Contender) -> list[str | Path]:
        if contender.transport == "direct":
            return ["mpicc", _SOURCES / "direct.c"]
        compiler = shlex.split(os.environ.get("CC", "cc"))
        if contender.transport == "adios":
            prefix, source = self._adios2, "adios.cpp"
            flags = ["-DADIOS2_USE_MPI", "-ladios2_cxx_mpi", "-ladios2_cxx", "-lmpi", "-lstdc++"]
        else:
            installed = Path(hetstage.__file__).parent
            prefix = contender.checkout / "src/hetstage" if contender.checkout else installed
            source, flags = "staged.c", ["-lhetstage"]
        places = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        return [*compiler, _SOURCES / source, *places, *flags]


def _workflow(case: Case, address: Path) -> str:
    """Everything about staging is left at its default."""

    def task(role: str, ranks: int, writes: list[str], reads: list[str]) -> dict[str, object]:
        command = ["python", *_WORKER, str(address), role]
        variables = {key: names for key, names in (("writes", writes), ("reads", reads)) if names}
        return {"command": command, "ranks": ranks, "cwd": str(ROOT), **variables}

    tasks = {
        "writer": task("writer", case.writers, case.names, case.reply_names),
        "reader": task("reader", case.readers, case.reply_names, case.names),
    }
    return yaml.safe_dump({"name": "exchange", "tasks": tasks}).replace("$", "$$")
