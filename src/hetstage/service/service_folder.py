"""The folder of a persistent service, and the state that it records. Not a public interface."""

import hashlib
import json
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from hetstage.base import locks, paths
from hetstage.base.durable import replacing
from hetstage.errors import ServiceUnavailable, WorkflowError

_VERSION = 1

#: Another tmpfs to keep blocks in than /dev/shm.
MEMORY_VARIABLE = "HETSTAGE_SHM"

State = Literal["live", "dead", "stopped", "absent"]


class ServiceFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = paths.real(path)
        #: Written at the first start. It holds the service's id and token.
        self.identity = self.path / "service.json"
        #: Exists while the data is in shared memory. It records where, and the servers' options.
        self.marker = self.path / "running.json"
        self.saved = self.path / "saved"
        self.log = self.path / "service.log"
        #: The first server holds it for as long as it lives.
        self.lock = self.path / "service.lock"

    def prepare(self) -> None:
        """Makes it a service's folder, if it is none yet."""
        if self.identity.exists():
            return
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for own in (self.path / "address", self.marker, self.saved, self.log):
                if own.exists() and not self.identity.exists():
                    raise WorkflowError(
                        f"{self.path} is no service's folder, and a service would overwrite "
                        f"{own.name} there. Choose another folder."
                    )
            tokens = {"id": secrets.token_hex(8), "token": secrets.token_hex(16)}
            write_record(self.identity, tokens, replace=False)
        except OSError as error:
            remedy = "Choose a folder of your own."
            raise WorkflowError(
                f"cannot write in {self.path} ({error.strerror}). {remedy}"
            ) from None

    def state(self) -> State:
        if not self.identity.exists():
            return "absent"
        with locks.inspected(self.lock) as is_locked:
            if is_locked:
                return "live"
            return "dead" if self.running() else "stopped"

    def running(self) -> dict[str, Any] | None:
        """The marker's contents.

        None if there is none, or it is a copy of another folder's live one.
        """
        if not self.marker.exists():
            return None
        marker = read_record(self.marker)
        original = ServiceFolder(marker["folder"]).marker
        is_copy = original.exists() and not original.samefile(self.marker)
        return (
            None
            if is_copy and read_record(original)["keep_folder"] == marker["keep_folder"]
            else marker
        )

    def history(self) -> str:
        """An id that changes whenever the service loses or discards data."""
        return hashlib.sha256(read_record(self.identity)["token"].encode()).hexdigest()[:16]

    def break_history(self) -> None:
        """Changes the token, so that earlier clients, runs and backups see a different service."""
        write_record(self.identity, read_record(self.identity) | {"token": secrets.token_hex(16)})

    def private_name(self) -> str:
        """The name of its folders in shared memory and for spill.

        It depends on this folder's path.
        """
        key = read_record(self.identity)["id"].encode() + bytes(self.path)
        return f"hetstage-service-{hashlib.sha256(key).hexdigest()[:16]}"

    def keep_folder(self) -> Path:
        return Path(os.environ.get(MEMORY_VARIABLE) or "/dev/shm").absolute() / self.private_name()

    def has_saved(self) -> bool:
        # An interrupted stop can leave packs with no manifest. A manifest is never removed alone.
        return (self.saved / "manifest").exists()

    def drop_leftovers(self) -> None:
        """Removes the folders of a start that was killed before it wrote its marker."""
        with suppress(BlockingIOError), locks.locked(self.lock, wait=False):
            if not self.running():
                for folder in self.keep_folder(), self.path / self.private_name():
                    shutil.rmtree(folder, ignore_errors=True)

    def drop_saved(self) -> None:
        self.break_history()
        (self.saved / "manifest").unlink(missing_ok=True)
        shutil.rmtree(self.saved, ignore_errors=True)


def read_record(file: Path) -> dict[str, Any]:
    try:
        record = json.loads(file.read_bytes())
        version = record["version"]
    except (ValueError, TypeError, KeyError):
        raise ServiceUnavailable(f"{file} is damaged. Serve a backup in a new folder.") from None
    if version != _VERSION:
        raise ServiceUnavailable(f"{file} was written by a later version of hetstage. Use that.")
    return dict(record)


def write_record(file: Path, record: dict[str, Any], replace: bool = True) -> None:
    """Writes the file atomically and durably, readable only by its owner."""
    with suppress(FileExistsError), replacing(file, mode=0o600, overwrites=replace) as draft:
        draft.write_text(json.dumps({"version": _VERSION} | record, indent=2))
