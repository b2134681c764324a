"""Gives the engine's server its settings and its plugins."""

import dataclasses
import os
import socket
import traceback
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hetstage import _engine
from hetstage.arrays import kernels
from hetstage.arrays.plugins import Plugin, installed, load_file
from hetstage.errors import HetstageError
from hetstage.service._settings import Settings, for_this_host

#: The errors at the start that are no bugs, and are reported as messages.
START_ERRORS = (OSError, ValueError, HetstageError, _engine.Error)

Contact = dict[str, Any]


def problem_text(error: Exception) -> str:
    return error.args[1] if isinstance(error, _engine.Error) else str(error).rstrip()


def open_listeners(interface: str, stores: bool) -> tuple[_engine.Doors, Contact]:
    """A server's sockets, and how others reach them."""
    endpoint, host = f"@hetstage-{uuid.uuid4().hex}", socket.gethostname()
    listeners = _engine.Doors(endpoint, interface)
    ip = host if interface in ("", "0.0.0.0") else interface
    return listeners, {
        "host": host,
        "endpoint": endpoint,
        "ip": ip,
        "port": listeners.port(),
        "stores": stores,
    }


def rack_of(settings: Settings, host: str) -> str | None:
    return settings.topology.get(host, settings.topology.get(host.partition(".")[0]))


def directory_of(settings: Settings, contacts: list[Contact]) -> dict[str, Any]:
    """The servers, and for each host of the topology those that keep blocks in its rack."""
    rack = partial(rack_of, settings)
    stores: dict[str | None, list[int]] = {}
    for number in settings.stores:
        stores.setdefault(rack(contacts[number]["host"]), []).append(number)
    hosts = {*settings.topology, *(contact["host"] for contact in contacts)}
    near = {
        host: stores[own] for host in hosts if (own := rack(host)) is not None and own in stores
    }
    return {"token": settings.token, "servers": contacts, "near": near}


def trace_file(settings: Settings, number: int) -> str:
    """The trace file of a server. The first has the name that was asked for."""
    return (
        f"{settings.trace_file}.{number}" if number and settings.trace_file else settings.trace_file
    )


def own_folders(settings: Settings, number: int) -> tuple[str, str]:
    """Where a server of a persistent service keeps blocks: in memory, and on disk if anywhere."""
    spill = settings.spill_folder
    return f"{settings.keep_folder}/{number}", spill and f"{spill}/{number}"


def make_server(
    settings: Settings,
    directory: dict[str, Any],
    number: int,
    listeners: _engine.Doors,
    movers: Sequence[socket.socket],
) -> _engine.Server:
    os.chdir(settings.working_folder)
    hosts = [contact["host"] for contact in directory["servers"]]
    config = dataclasses.asdict(for_this_host(settings, hosts.count(hosts[number])))
    folders = own_folders(settings, number) if settings.keep_folder else ("", settings.spill_folder)
    config["keep_folder"], config["spill_folder"] = map(os.fsencode, folders)
    config["restore_folder"] = os.fsencode(settings.restore_folder)
    config["rejoin_seconds"] = settings.silence_seconds
    config["trace_file"] = os.fsencode(trace_file(settings, number))
    if settings.servers == 1 and not settings.listen:
        config["silence_seconds"] = 0  # Its clients see at once if it dies.
    plugins = _load_plugins(settings.plugins)
    listed: list[dict[str, str | bytes]] = [
        {"name": name, "digest": plugin.digest, "path": os.fsencode(file)}
        for name, (plugin, file) in plugins.items()
    ]
    backend = kernels.load(settings.kernels).backend()
    return _engine.Server(
        config,
        directory,
        number,
        listeners,
        [link.fileno() for link in movers],
        backend,
        listed,
        _plugin_runner({name: plugin for name, (plugin, _) in plugins.items()}),
    )


def _load_plugins(files: list[str]) -> dict[str, tuple[Plugin, str]]:
    """Each plugin with the file that defines it, by name."""
    found: dict[str, tuple[Plugin, str]] = {}
    for file in files:
        try:
            defined = load_file(Path(file))
        except (Exception, SystemExit) as error:
            lines = traceback.format_exception(error)
            own = next((n for n, line in enumerate(lines) if file in line), -1)
            raise ValueError(f"the plugin file {file} failed.\n{''.join(lines[own:])}") from None
        for name, plugin in defined.items():
            if name in found:
                raise ValueError(f"{found[name][1]} and {file} both define {name!r}. Rename one.")
            found[name] = plugin, file
    return {name: (plugin, "") for name, plugin in installed().items()} | found


def _plugin_runner(plugins: dict[str, Plugin]) -> Callable[..., Any] | None:
    if not plugins:
        return None  # Which spares the server NumPy.
    from hetstage.arrays.plugin_calls import apply_to_bytes

    return partial(apply_to_bytes, plugins)
