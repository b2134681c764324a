"""What can be asked of a live persistent service. Not a public interface."""

import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from hetstage.base import paths
from hetstage.base.wait_notice import Notice
from hetstage.client.connection import open_client
from hetstage.client.engine_errors import translating
from hetstage.errors import HetstageError, ServiceUnavailable, StageTimeout, WorkflowError
from hetstage.service.service_folder import Home, read_record, write_record

_ORIGIN_FILE = "origin.json"
_BACKUP_FILES = {_ORIGIN_FILE, "manifest", "manifest.new", "packs", "lock"}
_POLL_SECONDS = 0.01
_END_SECONDS = 30
_TRIES = 60  # For one that is in its last moments, or out of this host's reach.


class Session:
    """Waits for a service that is starting, and does not outlast it."""

    def __init__(self, home: Home, waits: bool = True) -> None:
        self.home = home
        tries = _TRIES
        cause = "it is recovering or saving its data, or is stalled"
        notice = Notice(f"Waiting for {home.path}, which does not answer: {cause}.")
        while (state := home.state()) == "live":
            notice.give_if_due()
            try:
                self._client = open_client(str(home.path), _POLL_SECONDS, {}, is_brief=True)
                return
            except StageTimeout:
                if not waits:
                    raise ServiceUnavailable(f"{home.path} does not answer: {cause}.") from None
            except ServiceUnavailable:
                # It has no address while it reads its data, however long that takes.
                tries -= (home.path / "address").exists()
                if tries == 0:
                    raise
        raise ServiceUnavailable(not_live(home, state))

    def status(self, details: bool = False, steps_of: str | None = None) -> dict[str, Any]:
        with translating("inspect", steps_of or str(self.home.path)):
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
        _adopt_backup(folder, self.home, replace)
        with translating("backup"):
            return dict(self._client.save(folder=bytes(folder)))

    def stop(self, discard: bool = False, salvage: bool = False) -> None:
        """Returns when the data is in the folder, or gone, and the first server has ended."""
        home = self.home
        started = read_record(home.marker)["launch"]
        try:
            with translating("stop"):
                self._client.save(
                    folder=b"" if discard else bytes(home.saved),
                    marker=bytes(home.marker),
                    salvage=salvage,
                )
        except ServiceUnavailable:
            # This is also how it says that it is done.
            deadline = time.monotonic() + _END_SECONDS
            while home.state() == "live" and time.monotonic() < deadline:
                if home.marker.exists() and read_record(home.marker)["launch"] != started:
                    return
                time.sleep(_POLL_SECONDS)
            if home.marker.exists():
                raise
        if discard:
            home.drop_saved()

    def close(self) -> None:
        self._client.close("")


def session(home: Home, waits: bool = True) -> closing[Session]:
    return closing(Session(home, waits))


def stop_or_say_why(home: Home) -> None:
    """Saves the data and ends the service, for a thread that has nobody to raise to."""
    try:
        with session(home) as opened:
            opened.stop()
    except (HetstageError, OSError) as error:
        print(error, file=sys.stderr)


def answers(home: Home) -> bool:
    try:
        open_client(str(home.path), _POLL_SECONDS, {}).close("")
    except ServiceUnavailable:
        return False
    except StageTimeout:  # It is there, but busy or suspended.
        pass
    return True


def not_live(home: Home, state: str) -> str:
    if state == "absent":
        return f"there is no service in {home.path}. Start one with `hetstage serve {home.path}`."
    how = "has died" if state == "dead" else "is stopped"
    return f"the service in {home.path} {how}. `hetstage serve {home.path}` brings its data back."


def _origin_of(backup: Path) -> str | None:
    """The history of the service that a backup is of."""
    file = backup / _ORIGIN_FILE
    return str(read_record(file)["history"]) if file.exists() else None


def _adopt_backup(folder: Path, home: Home, replace: bool) -> None:
    """Nothing but an earlier backup of the same service is overwritten unasked."""
    own = home.history()
    if folder == home.saved:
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
