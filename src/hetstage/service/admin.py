"""What can be asked of a live persistent service. Not a public interface."""

import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from hetstage.base import paths
from hetstage.base.wait_notice import WaitNotice
from hetstage.client.connection import open_client
from hetstage.client.engine_errors import translating
from hetstage.errors import HetstageError, ServiceUnavailable, StageTimeout, WorkflowError
from hetstage.service.service_folder import ServiceFolder, read_record, write_record

_ORIGIN_FILE = "origin.json"
_BACKUP_FILES = {_ORIGIN_FILE, "manifest", "manifest.new", "packs", "lock"}
_POLL_SECONDS = 0.01
_END_SECONDS = 30
_TRIES = 60  # Connection attempts, for a service that is exiting or cannot be reached from here.


class AdminClient:
    """A connection that waits for a starting service, and fails if that service ends."""

    def __init__(self, service: ServiceFolder, waits: bool = True) -> None:
        self.service = service
        tries = _TRIES
        cause = "it is recovering or saving its data, or is stalled"
        notice = WaitNotice(f"Waiting for {service.path}, which does not answer: {cause}.")
        while (state := service.state()) == "live":
            notice.print_if_due()
            try:
                self._client = open_client(str(service.path), _POLL_SECONDS, {}, is_brief=True)
                return
            except StageTimeout:
                if not waits:
                    raise ServiceUnavailable(f"{service.path} does not answer: {cause}.") from None
            except ServiceUnavailable:
                # It has no address while it reads its data, however long that takes.
                tries -= (service.path / "address").exists()
                if tries == 0:
                    raise
        raise ServiceUnavailable(not_live_text(service, state))

    def status(self, details: bool = False, steps_of: str | None = None) -> dict[str, Any]:
        with translating("inspect", steps_of or str(self.service.path)):
            return dict(self._client.inspect(details=details, steps_of=steps_of))

    def delete(self, name: str, step: int | None) -> None:
        with translating("delete", name, step):
            self._client.delete(name=name, step=step)

    def forget(self, run: str) -> None:
        with translating("delete the run", run):
            self._client.forget(run=run)

    def back_up(self, folder: Path, replace: bool = False) -> dict[str, int]:
        """Returns `blocks`, `bytes` and `new_bytes`."""
        folder = paths.real(folder)
        _adopt_backup(folder, self.service, replace)
        with translating("backup"):
            return dict(self._client.save(folder=bytes(folder)))

    def stop(self, discard: bool = False, salvage: bool = False) -> None:
        """Returns when the data is in the folder, or gone, and the first server has ended."""
        service = self.service
        started = read_record(service.marker)["launch"]
        try:
            with translating("stop"):
                self._client.save(
                    folder=b"" if discard else bytes(service.saved),
                    marker=bytes(service.marker),
                    salvage=salvage,
                )
        except ServiceUnavailable:
            # A service that has stopped just closes the connection.
            deadline = time.monotonic() + _END_SECONDS
            while service.state() == "live" and time.monotonic() < deadline:
                if service.marker.exists() and read_record(service.marker)["launch"] != started:
                    return
                time.sleep(_POLL_SECONDS)
            if service.marker.exists():
                raise
        if discard:
            service.drop_saved()

    def close(self) -> None:
        self._client.close("")


def connected(service: ServiceFolder, waits: bool = True) -> closing[AdminClient]:
    return closing(AdminClient(service, waits))


def stop_and_print_errors(service: ServiceFolder) -> None:
    """Saves the data and stops the service. For a thread, which has no caller to raise to."""
    try:
        with connected(service) as opened:
            opened.stop()
    except (HetstageError, OSError) as error:
        print(error, file=sys.stderr)


def is_answering(service: ServiceFolder) -> bool:
    try:
        open_client(str(service.path), _POLL_SECONDS, {}).close("")
    except ServiceUnavailable:
        return False
    except StageTimeout:  # It is there, but busy or suspended.
        pass
    return True


def not_live_text(service: ServiceFolder, state: str) -> str:
    serve = f"`hetstage serve {service.path}`"
    if state == "absent":
        return f"there is no service in {service.path}. Start one with {serve}."
    how = "has died" if state == "dead" else "is stopped"
    return f"the service in {service.path} {how}. {serve} brings its data back."


def _origin_of(backup: Path) -> str | None:
    """The history of the service that a backup is of."""
    file = backup / _ORIGIN_FILE
    return str(read_record(file)["history"]) if file.exists() else None


def _adopt_backup(folder: Path, service: ServiceFolder, replace: bool) -> None:
    """Prepares the folder. Without `replace`, only a backup of the same service is overwritten."""
    own = service.history()
    if folder == service.saved:
        raise WorkflowError(f"{folder} is where the service saves itself. Choose another folder.")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        origin, names = _origin_of(folder), {file.name for file in folder.iterdir()}
        if origin is None and names and not (replace and names <= _BACKUP_FILES):
            raise WorkflowError(f"{folder} is not empty, and is no backup. Choose another folder.")
        if origin not in (None, own) and not replace:
            remedy = "Choose another folder, or give --replace."
            whose = "another service, or of this one before it lost or discarded data"
            raise WorkflowError(f"{folder} has a backup of {whose}. {remedy}")
        if origin != own:
            write_record(folder / _ORIGIN_FILE, {"history": own})
    except OSError as error:
        raise ServiceUnavailable(f"cannot write in {folder} ({error.strerror}).") from None
