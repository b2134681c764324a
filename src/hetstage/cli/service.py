"""The commands that start, inspect and stop a persistent service."""

import json
import os
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hetstage.base import paths
from hetstage.base.signals import ignore_forwarded_signals, stop_signals
from hetstage.errors import MissingData, ServiceUnavailable, WorkflowError
from hetstage.service import admin
from hetstage.service.group import WORKING_FOLDER
from hetstage.service.service_folder import ServiceFolder, read_record

if TYPE_CHECKING:
    from hetstage.workflow.plan.run_folder import RunFolder

commands = typer.Typer()

_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The service's folder.")]
_FolderOrRun = Annotated[
    Path, typer.Argument(metavar="DIR", help="A service's folder, or a run's.")
]
_Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_Salvage = Annotated[
    bool, typer.Option("--salvage", help="Leave out damaged steps, and name them.")
]

# Where mpiexec and srun tell a rank the size of its job.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


@commands.command("serve")
def _serve(
    folder: _Folder,
    detach: Annotated[bool, typer.Option("--detach", help="Return when it is ready.")] = False,
    servers: Annotated[
        int | None, typer.Option(min=1, max=4096, metavar="N", help="Servers on each host.")
    ] = None,
    hosts: Annotated[str | None, _option("LIST", "Its hosts: a,b or node[1-4].")] = None,
    memory: Annotated[str | None, _option("SIZE", "The bound for each server: 4GiB.")] = None,
    spill: Annotated[str | None, _option("DIR", "Where blocks go past it, or 'false'.")] = None,
    spill_limit: Annotated[str | None, _option("SIZE", "The bound on those.")] = None,
    policy: Annotated[str | None, _option("NAME", "rad, rasar, rasia or sahr.")] = None,
    plugins: Annotated[
        list[Path] | None, _option("FILE", "A file of layouts. May be repeated.", "--plugin")
    ] = None,
    kernels: Annotated[str | None, _option("NAME", "native or kokkos.")] = None,
    threads: Annotated[int | None, _option("N", "Each server's, for conversions.")] = None,
    listen: Annotated[
        str | None, _option("IP", "Serve other hosts there; 0.0.0.0 for all.")
    ] = None,
    interface: Annotated[str | None, _option("NAME", "The network interface to use.")] = None,
    silence: Annotated[
        float | None, _option("SECONDS", "When a silent server or client is given up.")
    ] = None,
    patience: Annotated[
        float | None,
        typer.Option(min=1, max=1e6, metavar="SECONDS", help="How long calls wait for a restart."),
    ] = None,
    restore: Annotated[Path | None, _option("PATH", "A backup to start from.")] = None,
    salvage: _Salvage = False,
    from_saved: Annotated[
        bool,
        typer.Option("--from-saved", help="Give up a dead service's memory for its last stop."),
    ] = False,
) -> None:
    """Start the persistent service in a folder, or take over from a dead one."""
    from hetstage.workflow.launch import persistent_service

    given = {
        "memory": memory,
        "spill": _spill(spill),
        "spill_limit": spill_limit,
        "policy": policy and policy.lower(),
        "plugins": [str(file.absolute()) for file in plugins] if plugins else None,
        "kernels": kernels,
        "threads": threads,
        "listen": listen,
        "interface": interface,
        "silence": silence,
        "patience": patience,
    }
    options = {name: value for name, value in given.items() if value is not None}
    ranks = max(int(os.environ.get(name) or 1) for name in _SIZE_VARIABLES)
    is_launched = ranks > 1 and "HETSTAGE_TASK" not in os.environ
    if is_launched and (detach or servers or hosts):
        raise WorkflowError(
            "under mpiexec or srun, each rank is a server. Leave out --detach, --servers and "
            "--hosts, or run `hetstage serve` by itself."
        )
    places = [socket.gethostname()] * ranks if is_launched else _places(hosts, servers)
    service = ServiceFolder(folder)
    if from_saved and not service.has_saved():
        remedy = f"To give up all its data, run `hetstage stop {folder} --discard`."
        raise WorkflowError(f"the service in {service.path} has never been stopped. {remedy}")
    request = persistent_service.StartRequest(options, places, None, restore, salvage, from_saved)
    if detach:
        if warnings := persistent_service.start_detached(service, request):
            print(warnings, file=sys.stderr)
        print(f"Serving at {service.path}")
        return
    command = persistent_service.prepare(service, request, is_launched)
    if not command.launcher:
        os.chdir(WORKING_FOLDER)
        os.execve(sys.executable, command.launch.argv(service), command.environment)
    raise typer.Exit(_supervise(service, persistent_service.spawn(service, command)))


def _spill(text: str | None) -> bool | str | None:
    from hetstage.workflow.spec.values import SWITCHES

    if text is None:
        return None
    return SWITCHES.get(text.lower(), str(paths.expanded(text).absolute()))


def _places(hosts: str | None, servers: int | None) -> list[str] | None:
    """The host of each server, or None if neither option is given."""
    from hetstage.workflow.plan.allocation import is_here
    from hetstage.workflow.spec import hostlist

    if not hosts and not servers:
        return None
    try:
        names = hostlist.expand([hosts]) if hosts else [socket.gethostname()]
    except ValueError as error:
        raise WorkflowError(f"--hosts: {error}") from None
    # Open MPI gives the first ranks to the host of its mpiexec.
    names = sorted(dict.fromkeys(names), key=lambda name: not is_here(name))
    return [name for name in names for _ in range(servers or 1)]


def _supervise(service: ServiceFolder, job: Any) -> int:
    """Waits for the servers' job, and turns a signal into a stop that saves their data."""

    def on_signal(*_: object) -> None:
        job.terminate() if stopping.ident else stopping.start()

    stopping = threading.Thread(target=admin.stop_and_print_errors, args=[service], daemon=True)
    ignore_forwarded_signals()
    for number in stop_signals():
        signal.signal(number, on_signal)
    return int(job.wait() != 0)


@commands.command("stop")
def _stop(
    folder: _Folder,
    discard: Annotated[
        bool, typer.Option("--discard", help="Delete all its data instead.")
    ] = False,
    salvage: _Salvage = False,
    as_json: _Json = False,
) -> None:
    """Save a service's data in its folder, and end it. A dead one's is saved too."""
    from hetstage.workflow.launch import persistent_service

    service = ServiceFolder(folder)
    if (state := service.state()) == "absent":
        raise ServiceUnavailable(admin.not_live_text(service, state))
    if state == "live" and not persistent_service.stays_live(service):
        state = service.state()
    if discard and state != "live":
        service.drop_saved()
    if state == "dead":
        hosts = read_record(service.marker)["hosts"]
        request = persistent_service.StartRequest(
            {"plugins": [], "kernels": "native"}, hosts, salvage=salvage, from_saved=discard
        )
        if warnings := persistent_service.start_detached(service, request):
            print(warnings, file=sys.stderr)
    if state == "stopped":
        service.drop_leftovers()
    else:
        with admin.connected(service) as session:
            try:
                session.stop(discard)
            except MissingData as damage:
                if not salvage:
                    raise
                # All lines but the last, which has the remedy, name what is damaged.
                print(
                    *str(damage).splitlines()[:-1],
                    "Those steps are left out.",
                    sep="\n",
                    file=sys.stderr,
                )
                session.stop(salvage=True)
    report = {"state": "stopped", "folder": str(service.path), "discarded": discard}
    text = "Stopped. Its data is gone." if discard else f"Stopped. Its data is in {service.saved}."
    print(json.dumps(report) if as_json else text)


@commands.command("backup")
def _backup(
    folder: _Folder,
    to: Annotated[Path, _option("PATH", "A folder that all its hosts see.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Even if that has another service's backup.")
    ] = False,
    as_json: _Json = False,
) -> None:
    """Copy a service's data while its clients work. Only what is new is written."""
    from hetstage.cli import listings

    with admin.connected(ServiceFolder(folder)) as session:
        saved = session.back_up(to, replace)
    print(json.dumps(saved) if as_json else listings.backup(saved, to))


def _run_in(folder: Path) -> "RunFolder | None":
    from hetstage.workflow.plan.run_folder import RunFolder

    run = RunFolder(paths.real(folder))
    return run if ServiceFolder(folder).state() == "absent" and run.resolved.exists() else None


@commands.command("ls")
def _ls(
    folder: _FolderOrRun,
    name: Annotated[str | None, typer.Argument(help="One variable; by default all.")] = None,
    as_json: _Json = False,
) -> None:
    """List the variables that a service or a run holds."""
    from hetstage.cli import listings

    if run := _run_in(folder):
        from hetstage.cli import runs

        listed = runs.variables(run, name)
    else:
        with admin.connected(ServiceFolder(folder)) as session:
            listed = listings.variables(session.status(True, name))
    if name and not listed:
        raise ServiceUnavailable(f"the service has no step of {name!r}. See `hetstage ls DIR`.")
    print(json.dumps(listed) if as_json else listings.variables_text(listed))


@commands.command("status")
def _status(folder: _FolderOrRun, as_json: _Json = False) -> None:
    """Show a service's servers and runs, or a run's tasks, and who waits for what."""
    from hetstage.cli import listings

    if run := _run_in(folder):
        from hetstage.cli import runs

        report = runs.status(run)
        print(json.dumps(report) if as_json else runs.status_text(report))
        raise typer.Exit(report["state"] not in runs.LIVE)
    service = ServiceFolder(folder)
    try:
        with admin.connected(service, waits=False) as session:
            report = listings.status(service, "live", session.status())
    except ServiceUnavailable:
        if (state := service.state()) == "live":
            raise
        report = listings.status(service, state, None)
    print(json.dumps(report) if as_json else listings.status_text(service, report))
    raise typer.Exit(report["state"] != "live")


@commands.command("delete")
def _delete(
    folder: _Folder,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    step: Annotated[
        int | None, typer.Option(min=0, max=2**60, metavar="N", help="Only this step.")
    ] = None,
    run: Annotated[str | None, _option("RUN", "All that this run has left.")] = None,
) -> None:
    """Free variables of a service, or what a run has left there."""
    if bool(names) == bool(run) or (run and step is not None):
        raise WorkflowError("name the variables to delete, or else give --run.")
    with admin.connected(ServiceFolder(folder)) as session:
        try:
            for name in names or []:
                session.delete(name, step)
            if run:
                session.forget(run)
        except ValueError as error:
            raise WorkflowError(str(error)) from None
