"""`hetstage wordcount`: alone, under mpiexec, or as a workflow's task."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from hetstage.base.sizes import parse_size
from hetstage.errors import MapReduceError

commands = typer.Typer()


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _size_option(help: str, default: str) -> Any:
    return typer.Option(parser=_size, metavar="SIZE", help=help, show_default=default)


@commands.command("wordcount")
def _wordcount(
    files: Annotated[list[str], typer.Argument(metavar="FILE...")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Where to write.", show_default="stdout"
        ),
    ] = None,
    checkpoint: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Keep finished tasks there, and skip those it has."),
    ] = None,
    checkpoint_every: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="How often to commit; 0 is after every task.",
            show_default="as often as 3% of the time allows",
        ),
    ] = None,
    task_size: Annotated[int | None, _size_option("Of a task's input.", "up to 4MiB")] = None,
    chunk_size: Annotated[int | None, _size_option("Of a transfer between ranks.", "1MiB")] = None,
    memory: Annotated[
        int | None, _size_option("For each rank's counts.", "a quarter of the host's, shared")
    ] = None,
    scratch: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="For what does not fit.", show_default="the checkpoint, or TMPDIR"
        ),
    ] = None,
) -> None:
    """Count words, and write `word<TAB>count` lines in byte order. Run it under mpiexec."""
    from hetstage import mapreduce
    from hetstage.mapreduce._job import Settings
    from hetstage.mapreduce._ranks import on_root

    options: dict[str, Any] = {
        "checkpoint": checkpoint,
        "checkpoint_every": checkpoint_every,
        "task_size": task_size,
        "chunk_size": chunk_size,
        "memory": memory,
        "scratch": scratch,
    }
    settings = {name: value for name, value in options.items() if value is not None}
    try:
        Settings(**settings)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    comm = mapreduce.world()
    try:
        on_root(comm, lambda: _check(output, files))
        result = mapreduce.wordcount(files, **settings)
    except MapReduceError as error:
        if comm.rank == 0:
            print(error, file=sys.stderr, flush=True)
        comm.Barrier()  # The first rank to end with an error may end them all.
        raise typer.Exit(1) from None
    if result is None:
        return
    if result.resumed_tasks:
        total = result.resumed_tasks + sum(result.tasks_by_rank)
        print(f"Resumed: {result.resumed_tasks} of {total} tasks were finished.", file=sys.stderr)
    try:
        result.write(output or sys.stdout.buffer)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        where = repr(str(output)) if output else "the counts"
        raise MapReduceError(f"cannot write {where}: {error.strerror}. Make room.") from None


def _check(output: Path | None, files: list[str]) -> None:
    """Checks the output path before any work is done."""
    from hetstage.mapreduce._result import is_stream

    if output is None:
        return
    if output.is_file() and any(Path(f).exists() and output.samefile(f) for f in files):
        raise MapReduceError(f"the output {str(output)!r} is one of the inputs. Name another file.")
    place = output if is_stream(output) else output.resolve().parent
    if output.is_dir() or (place.is_file() and place != output) or not os.access(place, os.W_OK):
        raise MapReduceError(
            f"cannot write {str(output)!r}. Name a file in a folder that exists and is yours."
        )
