"""`hetstage exec`: one unmodified program, with some of its libraries turned to hetstage.

Each such library has its options here, and a function that gives the environment for them.
"""

import argparse
import os
import signal
from collections.abc import Sequence
from pathlib import Path

from hetstage.errors import HetstageError, WorkflowError

PURPOSE = (
    "Run an unmodified program, with HDF5 files in staging, or windows or coarrays on storage."
)
_CONNECT_SECONDS = 10


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "hetstage exec",
        usage="%(prog)s [OPTIONS] -- PROGRAM [ARGUMENT]...",
        description=PURPOSE,
        allow_abbrev=False,
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    option = parser.add_argument_group("HDF5 files").add_argument
    option(
        "--service",
        metavar="DIR",
        default=os.environ.get("HETSTAGE_ADDRESS"),
        help="The folder of a service, or of a run. Default: $HETSTAGE_ADDRESS.",
    )
    option(
        "--hdf5",
        action="append",
        metavar="FILES[:/DATASETS][=MODE]",
        help="Stage these files. MODE is memory, both, file or shallow. May be repeated.",
    )
    option(
        "--hdf5-wait",
        type=float,
        metavar="SECONDS",
        help="How long an open waits for a writer. Default: for ever.",
    )
    option(
        "--hdf5-threshold",
        type=int,
        metavar="BYTES",
        help="Smaller datasets travel with the file's metadata. Default: 65536.",
    )
    option = parser.add_argument_group("MPI storage windows").add_argument
    option("--windows", action="store_true", help="Follow the storage hints of its windows.")
    option(
        "--windows-dir",
        type=Path,
        metavar="DIR",
        help="Also put every window without hints into files here.",
    )
    parser.add_argument_group("Persistent coarrays").add_argument(
        "--coarrays",
        metavar="DIR",
        help="Keep the program's coarrays in this folder. PCAF_* variables say how.",
    )
    return parser


def execute(arguments: Sequence[str]) -> None:
    given = parser().parse_args(arguments)
    command = given.command[1:] if given.command[:1] == ["--"] else given.command
    has_windows = given.windows or given.windows_dir
    if not command or not command[0]:
        raise WorkflowError("there is no program to run. Name one after the options and `--`.")
    if not (given.hdf5 or has_windows or given.coarrays is not None):
        raise WorkflowError(
            "there is nothing to turn on. Give --hdf5 PATTERN, --windows or --coarrays DIR."
        )
    env = dict(os.environ)
    if given.hdf5:
        env |= _for_hdf5(command, given.hdf5, given.hdf5_wait, given.hdf5_threshold)
        env |= _for_service(given.service)
    if given.coarrays is not None:  # Its library must come before that of storage windows.
        env |= _for_coarrays(command[0], given.coarrays, env)
    if has_windows:
        from hetstage.storage import _windows_environment

        env |= _windows_environment.environment(command, given.windows_dir, env)
    _replace_process(command, env)


def _for_coarrays(program: str, folder: str, env: dict[str, str]) -> dict[str, str]:
    from hetstage.storage import _coarrays

    if not folder:
        raise WorkflowError("--coarrays is empty. Give it a folder.")
    _coarrays.check_program(program, env)
    return _coarrays.environment(Path(folder), env)


def _for_hdf5(
    command: list[str], patterns: list[str], wait_seconds: float | None, threshold_bytes: int | None
) -> dict[str, str]:
    from hetstage.hdf5 import _releases, _settings

    for option, value in ("--hdf5-wait", wait_seconds), ("--hdf5-threshold", threshold_bytes):
        if value is not None and not value >= 0:
            raise WorkflowError(f"{option} is {value}. Give 0 or more.")
    rules = _settings.parse_rules(patterns)
    _releases.check_programs(_releases.programs_of(command), os.environ, with_modules=False)
    return _settings.environment(rules, Path.cwd(), os.environ, wait_seconds, threshold_bytes)


def _for_service(address: str | None) -> dict[str, str]:
    from hetstage.client.connection import open_client

    if not address:
        raise WorkflowError("there is no service to use. Give --service DIR.")
    if Path(address).exists():
        address = str(Path(address).absolute())  # The program may change its folder.
    open_client(os.path.expanduser(address), _CONNECT_SECONDS, {}).close("")  # noqa: PTH111
    return {"HETSTAGE_ADDRESS": address}


def _replace_process(command: list[str], environment: dict[str, str]) -> None:
    """The program takes this process' place, so signals, MPI and exit statuses are its own."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise HetstageError(f"cannot run {command[0]}: {error.strerror}. Check its name.") from None
