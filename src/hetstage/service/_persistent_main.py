"""One server of a persistent service, alone or as a rank of an MPI job."""

import dataclasses
import json
import os
import re
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from hetstage import _engine
from hetstage.base import locks
from hetstage.base.collective import Communicator, SingleRank
from hetstage.base.signals import ignore_forwarded_signals, stop_signals
from hetstage.service import _group_member, _movers, _server_setup, admin
from hetstage.service._group_member import StartError, start_step
from hetstage.service._settings import Settings, make_settings
from hetstage.service.service_folder import ServiceFolder, read_record, write_record
from hetstage.service.start_options import StartOptions

# How long to wait for the surviving servers of a killed group to exit.
_PREDECESSOR_SECONDS = 20
_POLL_SECONDS = 0.01
_MPI_NOTE = "mpi-files"


class _Server:
    def __init__(self, world: Communicator, service: ServiceFolder, launch: StartOptions) -> None:
        self._world, self._service, self._launch = world, service, launch
        self._held = ExitStack()  # Until the process ends.
        self._folders: list[Path] = []

    def start(self, movers: Sequence[socket.socket]) -> _engine.Server:
        world, service = self._world, self._service
        _group_member.check_ranks(world, self._launch.servers)
        hosts = _group_member.hosts_of(world)
        with start_step(world):
            decided = self._choose_settings(hosts) if world.rank == 0 else None
        settings, takes_over = world.allgather(decided)[0]
        with start_step(world):
            has_own_data = self._lock_folders(settings)
        has_data = world.allgather(has_own_data)
        if takes_over and any(has_data) and not all(has_data):
            bare = ", ".join(sorted({h for h, has in zip(hosts, has_data, strict=True) if not has}))
            raise StartError(
                f"the shared memory of {bare} has lost its part of the data, as by a reboot. Give "
                "--from-saved to go back to the last stop, or serve a backup in a new folder."
            )
        self._replace_mpi_files()
        is_fresh = not (takes_over and all(has_data))
        if is_fresh:
            with start_step(world):
                self._reset_history()
            token = world.allgather(read_record(service.identity)["token"])[0]
            settings = dataclasses.replace(settings, token=token)
            if not settings.restore_folder and world.allgather(service.has_saved())[0]:
                settings = dataclasses.replace(settings, restore_folder=str(service.saved))
            with start_step(world):
                self._clear(hosts)
        try:
            server, directory = _group_member.start(world, settings, hosts, movers)
            pids = world.allgather(os.getpid())
            with start_step(world):
                self._publish(settings, hosts, pids, directory)
        except StartError:
            if is_fresh:
                self.remove_folders()
            raise
        return server

    def remove_folders(self) -> None:
        """Gives up its shared memory and its spill files."""
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # Other servers may still have folders in it.
                folder.parent.rmdir()

    def _choose_settings(self, hosts: list[str]) -> tuple[Settings, bool]:
        """On the first rank: the settings, and whether there is a dead service to take over."""
        service, launch = self._service, self._launch
        if not self._lock(service.lock):
            raise ValueError(f"a service is running in {service.path}. Use it, or stop it first.")
        marker = service.running()
        if launch.restore and (marker or service.has_saved()):
            raise ValueError(
                f"{service.path} has a service's data already. Restore in a new folder."
            )
        takes_over = marker is not None and not launch.from_saved
        if marker and takes_over and marker["hosts"] != hosts:
            raise ValueError(
                f"the data of the dead service is in the memory of {len(marker['hosts'])} servers "
                f"on {', '.join(dict.fromkeys(marker['hosts']))}. Start as many there, or give "
                "--from-saved to go back to the last stop."
            )
        options = dict(launch.options)
        patience = options.pop("patience")
        settings = make_settings(**options, servers=len(hosts), directory=service.path)
        spill = settings.spill_folder and f"{settings.spill_folder}/{service.private_name()}"
        places = {"keep_folder": str(service.keep_folder()), "spill_folder": spill}
        if marker and takes_over:
            places = {key: marker[key] or own for key, own in places.items()}
            settings = dataclasses.replace(settings, stores=marker["stores"])
        elif marker:
            for old in (marker[key] for key in places if marker[key] not in ("", places[key])):
                shutil.rmtree(old, ignore_errors=True)
        (service.path / "address").unlink(missing_ok=True)
        return dataclasses.replace(
            settings,
            token=read_record(service.identity)["token"],
            keep_folder=places["keep_folder"],
            spill_folder=places["spill_folder"],
            restore_folder=launch.restore,
            salvage=launch.salvage,
            patience_seconds=patience,
        ), takes_over

    def _lock(self, path: Path) -> bool:
        try:
            self._held.enter_context(locks.locked(path, wait=False))
        except BlockingIOError:
            return False
        return True

    def _lock_folders(self, settings: Settings) -> bool:
        """Creates and locks this server's folders.

        Returns whether they hold an earlier one's data.
        """
        self._folders = [
            Path(f) for f in _server_setup.own_folders(settings, self._world.rank) if f
        ]
        for folder in self._folders:
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.parent.lstat().st_uid != os.geteuid():
                raise ValueError(f"{folder.parent} belongs to another user. Have it removed.")
            folder.mkdir(mode=0o700, exist_ok=True)
        deadline = time.monotonic() + _PREDECESSOR_SECONDS
        while not self._lock(self._folders[0] / "lock"):
            if time.monotonic() > deadline:
                raise ValueError(f"another server still uses {self._folders[0]}. End that first.")
            time.sleep(_POLL_SECONDS)
        return (self._folders[0] / "blocks.journal").exists()

    def _replace_mpi_files(self) -> None:
        """Removes the files that a killed MPI job has left in /dev/shm, and records this job's."""
        maps = Path("/proc/self/maps").read_text()
        own = set(re.findall(r" (/dev/shm/[^/\s]+)$", maps, re.MULTILINE))
        in_use = set().union(*self._world.allgather(own))
        note = self._folders[0] / _MPI_NOTE
        with suppress(OSError):
            for old in set(note.read_text().split()) - in_use:
                Path(old).unlink(missing_ok=True)
        with suppress(OSError):
            note.write_text("\n".join(own))

    def _reset_history(self) -> None:
        if self._world.rank > 0 or not self._service.marker.exists():
            return
        self._service.break_history()
        self._service.marker.unlink()
        if not self._launch.from_saved:
            start = "from its last stop" if self._service.has_saved() else "empty"
            cause = "The folder's last service has left it nothing in memory, as after a reboot"
            print(f"{cause}. It starts {start}; what was put since is lost.", file=sys.stderr)

    def _clear(self, hosts: list[str]) -> None:
        """Empties this server's folders, and removes those of earlier servers with no successor."""
        here = [rank for rank, host in enumerate(hosts) if host == hosts[self._world.rank]]
        for folder, successors in zip(self._folders, (here, range(len(hosts))), strict=False):
            for file in folder.iterdir():
                if file.name not in ("lock", _MPI_NOTE):
                    file.unlink()
            for other in folder.parent.iterdir():
                if other.name.isdigit() and int(other.name) not in successors:
                    shutil.rmtree(other, ignore_errors=True)

    def _publish(
        self, settings: Settings, hosts: list[str], pids: list[int], directory: dict[str, Any]
    ) -> None:
        if self._world.rank > 0:
            return
        places = {key: getattr(settings, key) for key in ("keep_folder", "spill_folder", "stores")}
        start = {"launch": self._launch.id, "time": time.time(), "options": self._launch.options}
        write_record(
            self._service.marker,
            start | places | {"folder": str(self._service.path), "hosts": hosts, "pids": pids},
        )
        _engine.publish(bytes(self._service.path), directory)


def _stop_on_signal(service: ServiceFolder, signals: list[signal.Signals]) -> None:
    """The first signal saves the data and stops the service. A second leaves it in memory."""
    signal.sigwait(signals)
    print("Saving the data, to stop.", file=sys.stderr)
    threading.Thread(target=admin.stop_and_print_errors, args=[service], daemon=True).start()
    signal.sigwait(signals)
    os._exit(130)


def main(service: ServiceFolder, launch: StartOptions) -> int:
    ignore_forwarded_signals()
    signals = stop_signals()
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)  # Before MPI starts its threads.
    mover = _movers.Mover(_movers.start_mpi(), 1) if launch.servers > 1 else None
    world = mover.peers if mover else SingleRank()
    threading.Thread(target=_stop_on_signal, args=[service, signals], daemon=True).start()
    own = _Server(world, service, launch)
    try:
        server = own.start(mover.links if mover else ())
    except StartError as error:
        if world.rank == 0:
            print(f"The service did not start: {error}", file=sys.stderr)
        return 1
    if world.rank == 0:
        print(f"Serving at {service.path}", flush=True)
    if mover:
        _group_member.run_in_group(server, mover, False, own.remove_folders)
    if failure := server.run(-1, False):
        print(failure, file=sys.stderr, flush=True)
    else:
        own.remove_folders()
    os._exit(bool(failure))  # A plugin may never return.


if __name__ == "__main__":
    sys.exit(
        main(ServiceFolder(sys.argv[1]), StartOptions(**json.loads(bytes.fromhex(sys.argv[2]))))
    )
