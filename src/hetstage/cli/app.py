"""The commands and their options, but for those of `exec`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from hetstage.cli import exec as execute
from hetstage.cli import service, wordcount
from hetstage.errors import WorkflowError

app = typer.Typer(
    help="Couple MPI programs through memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(service.commands)
app.add_typer(wordcount.commands)

_FILE = typer.Argument(metavar="FILE", help="A workflow file, or a folder with a workflow.yaml.")
_File = Annotated[Path, _FILE]
_Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override a parameter. May be repeated."),
]
_Hosts = Annotated[
    str | None,
    typer.Option(metavar="LIST", help="The run's hosts: a,b or node1:CPUS or node1:CPUS:GPUS."),
]


def _overrides(settings: list[str] | None) -> dict[str, str]:
    overrides = {}
    for setting in settings or []:
        name, equals, value = setting.partition("=")
        if not equals or not name.strip():
            raise WorkflowError(f"--set {setting}: this sets nothing. Write --set NAME=VALUE.")
        overrides[name.strip()] = value
    return overrides


def _print_version(wanted: bool) -> None:
    if wanted:
        from hetstage._version import __version__

        print(f"hetstage {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


@app.command("run")
def _run(
    file: Annotated[Path | None, _FILE] = None,
    settings: _Settings = None,
    hosts: _Hosts = None,
    run_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder.", show_default="runs/NAME-TIME"),
    ] = None,
    resume: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Go on with that run, on its persistent service."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check, and print what would be started.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print the tasks' output as well as log it.")
    ] = False,
    manual: Annotated[
        list[str] | None,
        typer.Option(metavar="TASK", help="Start it by `hetstage attach`. May be repeated."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="TASK", help="Run just this task, ensemble or loop. May be repeated."),
    ] = None,
    replay: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Feed the tasks of --only from that run's archives."),
    ] = None,
) -> None:
    """Run a workflow."""
    from hetstage.cli import display, workflows
    from hetstage.workflow.launch import runner
    from hetstage.workflow.launch.replay import Selection
    from hetstage.workflow.plan.loader import WorkflowFile

    overrides = _overrides(settings)
    if resume and (run_dir or dry_run):
        raise WorkflowError("--resume goes with neither --run-dir nor --dry-run. Remove one.")
    if resume and (only or replay):
        raise WorkflowError("--resume goes with neither --only nor --replay. Remove one.")
    with display.Display() as shown:
        echo = shown.echo if follow else None
        if resume:
            summary = runner.resume(resume, file, hosts, overrides, shown, echo, manual or ())
        elif not file:
            raise WorkflowError("there is no FILE to run. Name a workflow, or --resume RUN_DIR.")
        else:
            select = Selection(only or [], replay, shown.warn) if only or replay else None
            workflow = WorkflowFile(file, hosts, select)
            if dry_run:
                print(workflows.launch_plan(runner.preview(workflow, overrides, run_dir)))
                return
            summary = runner.run(workflow, overrides, run_dir, shown, echo, manual=manual or ())
    shown.print_result(summary)
    raise typer.Exit(summary["exit_status"])


@app.command("attach")
def _attach(
    run_dir: Annotated[Path, typer.Argument(help="The folder of a run with --manual TASK.")],
    task: Annotated[str, typer.Argument(help="That task.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND]...", help="By default, the task's own."),
    ] = None,
    rank: Annotated[int, typer.Option(min=0, metavar="N", help="The rank that runs here.")] = 0,
    all_ranks: Annotated[
        bool, typer.Option("--all-ranks", help="The other ranks run COMMAND too.")
    ] = False,
) -> None:
    """Start a manual task with one of its ranks on this terminal, as under pdb or gdb."""
    from hetstage.cli.attach import attach

    attach(run_dir, task, command or [], rank, all_ranks)


@app.command(
    "exec",
    help=execute.PURPOSE,
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def _exec(context: typer.Context) -> None:
    execute.execute(context.args)


@app.command("check")
def _check(file: _File, settings: _Settings = None, hosts: _Hosts = None) -> None:
    """Validate a workflow file, and start nothing."""
    from hetstage.cli import workflows
    from hetstage.workflow.launch import runner
    from hetstage.workflow.plan.loader import WorkflowFile
    from hetstage.workflow.plan.slurm_limits import step_warnings

    source = WorkflowFile(file, hosts)
    workflow = runner.preview(source, _overrides(settings), None)
    for text in step_warnings(workflow):
        print(f"warning: {text}", file=sys.stderr)
    print(f"{source.path}: ok, {workflows.size_of(workflow)}")


@app.command("report")
def _report(
    run_dir: Annotated[Path, typer.Argument(help="A run's folder, or the trace of a service.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="PATH", help="Where to write.", show_default="RUN_DIR"
        ),
    ] = None,
    perfetto: Annotated[
        bool, typer.Option("--perfetto", help="Write the trace for Perfetto instead.")
    ] = False,
) -> None:
    """Write report.html: a run's timeline, and what held it up."""
    from hetstage.cli.report import report

    report(run_dir, output, perfetto)


@app.command("init")
def _init(
    example: Annotated[str, typer.Argument(help="The name of a shipped example.")] = "gray-scott",
) -> None:
    """Copy an example workflow to ./EXAMPLE."""
    from hetstage.cli.examples import copy_example

    print(f"Run it with: hetstage run {copy_example(example)}")


@app.command("config")
def _config(
    cflags: Annotated[bool, typer.Option("--cflags", help="The compiler's flags.")] = False,
    libs: Annotated[bool, typer.Option("--libs", help="The linker's flags.")] = False,
    cmake_dir: Annotated[bool, typer.Option("--cmake-dir", help="CMake's hetstage_DIR.")] = False,
    fortran_source: Annotated[
        bool, typer.Option("--fortran-source", help="The source of the Fortran module.")
    ] = False,
) -> None:
    """Print what a C, C++, Fortran or Kokkos program needs to build with hetstage."""
    from hetstage.cli.config import build_settings

    lines = build_settings(cflags, libs, cmake_dir, fortran_source)
    if not lines:
        raise typer.BadParameter("give --cflags, --libs, --cmake-dir or --fortran-source.")
    print(*lines, sep="\n")


@app.command("doctor")
def _doctor() -> None:
    """Say what was found on this machine, and what is wrong."""
    from hetstage.cli.doctor import examine

    raise typer.Exit(0 if examine() else 1)


@app.command("schema")
def _schema() -> None:
    """Print the JSON Schema of workflow files, for editors."""
    from hetstage.workflow.spec.schema import Workflow

    print(json.dumps(Workflow.model_json_schema(), indent=2))
