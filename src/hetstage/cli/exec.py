"""`hetstage exec`: one unmodified program, with some of its libraries turned to hetstage.

Each such library has its options here, and a function that gives the environment for them.
"""

import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from hetstage.errors import HetstageError, WorkflowError

commands = typer.Typer()

_HDF5 = "HDF5 files"
_WINDOWS = "MPI storage windows"
_COARRAYS = "Persistent coarrays"


@commands.command("exec", context_settings={"allow_interspersed_args": False})
def _exec(
    command: Annotated[list[str], typer.Argument(metavar="-- PROGRAM [ARGUMENT]...")],
    service: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", envvar="HETSTAGE_ADDRESS", help="The folder of a service, or of a run."
        ),
    ] = None,
    hdf5: Annotated[
        list[str] | None,
        typer.Option(
            "--hdf5",
            metavar="FILES[:/DATASETS][=MODE]",
            help="Stage these files. MODE is memory, both, file or shallow. May be repeated.",
            rich_help_panel=_HDF5,
        ),
    ] = None,
    hdf5_wait: Annotated[
        float | None,
        typer.Option(
            "--hdf5-wait",
            min=0,
            metavar="SECONDS",
            help="How long an open waits for a writer.",
            show_default="for ever",
            rich_help_panel=_HDF5,
        ),
    ] = None,
    hdf5_threshold: Annotated[
        int | None,
        typer.Option(
            "--hdf5-threshold",
            min=0,
            metavar="BYTES",
            help="Smaller datasets travel with the file's metadata.",
            show_default="65536",
            rich_help_panel=_HDF5,
        ),
    ] = None,
    windows: Annotated[
        bool,
        typer.Option(
            "--windows", help="Follow the storage hints of its windows.", rich_help_panel=_WINDOWS
        ),
    ] = False,
    windows_dir: Annotated[
        Path | None,
        typer.Option(
            "--windows-dir",
            metavar="DIR",
            help="Also put every window without hints into files here.",
            rich_help_panel=_WINDOWS,
        ),
    ] = None,
    coarrays: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="Keep the program's coarrays in this folder. PCAF_* variables say how.",
            rich_help_panel=_COARRAYS,
        ),
    ] = None,
) -> None:
    """Run an unmodified program, with HDF5 files in staging, or windows or coarrays on storage."""
    if not (hdf5 or windows or windows_dir or coarrays is not None):
        raise WorkflowError(
            "there is nothing to turn on. Give --hdf5 PATTERN, --windows or --coarrays DIR."
        )
    env = dict(os.environ)
    if hdf5:
        env |= _for_hdf5(command, hdf5, hdf5_wait, hdf5_threshold) | _for_service(service)
    if coarrays is not None:  # Its library must come before that of storage windows.
        env |= _for_coarrays(command[0], coarrays, env)
    if windows or windows_dir:
        from hetstage.storage import _windows_environment

        env |= _windows_environment.environment(command, windows_dir, env)
    _become(command, env)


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

    rules = _settings.parse_rules(patterns)
    _releases.check_programs(_releases.programs_of(command), os.environ)
    return _settings.environment(rules, Path.cwd(), os.environ, wait_seconds, threshold_bytes)


def _for_service(address: str | None) -> dict[str, str]:
    from hetstage import connect

    if not address:
        raise WorkflowError("there is no service to use. Give --service DIR.")
    if Path(address).exists():
        address = str(Path(address).absolute())  # The program may change its folder.
    connect(address).close()
    return {"HETSTAGE_ADDRESS": address}


def _become(command: list[str], environment: dict[str, str]) -> None:
    """The program takes this process' place, so signals, MPI and exit statuses are its own."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise HetstageError(f"cannot run {command[0]}: {error.strerror}. Check its name.") from None
