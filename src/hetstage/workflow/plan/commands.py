"""From a task's command to what is executed."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from hetstage.base.paths import PYTHON_NAME
from hetstage.errors import WorkflowError
from hetstage.programs.program import Program, own_folders, which
from hetstage.workflow.jobs.standalone import python_main
from hetstage.workflow.spec.diagnostics import closest_match

_PYTHON_SWITCHES = re.compile(r"-[bBdEIOPqRsSuv]+|-[WX].+")


class MissingPath(WorkflowError):
    def __init__(self, path: Path, text: str) -> None:
        super().__init__(text)
        self.path = path


def find_program(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> Program:
    """Raises `WorkflowError`, with a remedy, for what could not be started."""
    if not os.path.isdir(cwd):  # noqa: PTH112 - unlike Path's, it never raises
        raise MissingPath(cwd, f"its folder {str(cwd)!r} does not exist. Create it, or fix `cwd`.")
    argv = [_executable(command[0], cwd, env), *command[1:]]
    if PYTHON_NAME.fullmatch(Path(argv[0]).name) or argv[0] == sys.executable:
        return _python_program(argv, cwd, env)
    if shebang := _python_shebang(argv[0], cwd, env):
        return _python_program([*shebang, *argv], cwd, env, is_source=True)
    return Program(argv, cwd, env)


def _executable(name: str, cwd: Path, env: Mapping[str, str]) -> str:
    if name in ("python", "python3"):
        # Use this interpreter, unless the task's own PATH has another.
        return shutil.which(name, path=":".join(own_folders(cwd, env))) or sys.executable
    if "/" not in name:
        if found := which(name, cwd, env):
            return found
        if name in os.listdir(cwd):  # noqa: PTH208
            remedy = f"Write `python {name}`." if name.endswith(".py") else f"Write ./{name}."
        elif "=" in name:
            remedy = "Set environment variables under `env`."
        elif " " in name:
            remedy = "Make each argument its own item of the list."
        else:
            remedy = "Install it, or give its path."
        raise WorkflowError(f"the program {name!r} is not on PATH. {remedy}")
    path = _existing("program", os.path.expanduser(name), cwd)  # noqa: PTH111
    if not shutil.which(path):
        remedy = f"Write `python {name}`." if name.endswith(".py") else "Check it, and chmod +x it."
        raise WorkflowError(f"{name!r} is not an executable file. {remedy}")
    return str(path)


def _existing(kind: str, name: str, cwd: Path) -> Path:
    path = cwd / name
    if os.access(path, os.F_OK):
        return path
    listable = os.access(path.parent, os.R_OK) and path.parent.is_dir()
    match = listable and closest_match(path.name, (entry.name for entry in path.parent.iterdir()))
    remedy = "Fix the path, or have an earlier task make it in $HETSTAGE_RUN_DIR."
    if match:
        remedy = f"Did you mean {match!r}?"
    raise MissingPath(path, f"the {kind} {name!r} does not exist (from {cwd}). {remedy}")


def _python_shebang(program: str, cwd: Path, env: Mapping[str, str]) -> list[str] | None:
    """The interpreter and its options, if `program` is a script whose first line names Python."""
    if not os.access(program, os.R_OK):
        return None
    with Path(program).open("rb") as file:
        line = os.fsdecode(file.readline(256))
    words = line[2:].split() if line.startswith("#!") else []
    if words and Path(words[0]).name == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    if words and PYTHON_NAME.fullmatch(Path(words[0]).name):
        return [_executable(words[0], cwd, env), *words[1:]]
    if words and line.endswith("\r\n"):
        raise WorkflowError(f"the script {program!r} has Windows line ends. Save it with LF.")
    return None


def _python_program(
    argv: list[str], cwd: Path, env: Mapping[str, str], is_source: bool = False
) -> Program:
    start = 1
    while start < len(argv):
        if argv[start] in ("-W", "-X"):
            start += 2
        elif _PYTHON_SWITCHES.fullmatch(argv[start]):
            start += 1
        else:
            break
    target = argv[start] if start < len(argv) else "-"
    if target.startswith("-"):
        is_source = target in ("-m", "-c") and start + 1 < len(argv)
    else:
        script = os.path.expanduser(target)  # noqa: PTH111
        is_source |= _existing("script", script, cwd).suffix == ".py"
        argv = [*argv[:start], script, *argv[start + 1 :]]
    if is_source:
        argv = [*argv[:start], python_main.__file__, *argv[start:]]
    return Program(argv, cwd, env, python=argv[0], gives_notice=is_source)
