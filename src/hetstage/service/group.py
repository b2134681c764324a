"""A group of servers, as seen by whoever starts its MPI job. Not a public interface."""

import os
import shutil
import sys
from pathlib import Path

from hetstage import _engine
from hetstage.client.connection import open_client
from hetstage.errors import ServiceUnavailable
from hetstage.service._settings import Settings

SETTINGS_FILE = "servers.json"
PROBLEM_FILE = "servers.problem"

# Python imports from its working folder first, so servers run beside this package.
WORKING_FOLDER = Path(__file__).parents[2]

_CONNECT_SECONDS = 10
_LONGEST_LINE_BYTES = 1 << 16


class GroupOwner:
    """Run `argv` in `WORKING_FOLDER` as an MPI job with `settings.movers` ranks in a row for each
    server, on its host. All must see `settings.directory`.

    Call `try_connect` until it is true, `release` at the end, and
    `clean_up` once the job is over.
    """

    def __init__(self, settings: Settings) -> None:
        self.address = settings.directory
        self.argv = [sys.executable, "-u", "-m", "hetstage.service._group_main", self.address]
        self._settings = settings
        self._folder = Path(settings.directory)
        self._owner: _engine.Client | None = None
        for name in (SETTINGS_FILE, PROBLEM_FILE):
            (self._folder / name).unlink(missing_ok=True)
        # Private, as it holds the token.
        (self._folder / SETTINGS_FILE).touch(0o600)
        (self._folder / SETTINGS_FILE).write_bytes(settings.to_json())

    def try_connect(self) -> bool:
        """Returns whether the servers are up. From then on they end when this process does."""
        token = self._settings.token.encode()
        self._refresh_listing()
        if not self._owner and token in _engine.read_address_file(os.fsencode(self.address)):
            self._owner = open_client(self.address, _CONNECT_SECONDS, {"owner": True})
            (self._folder / SETTINGS_FILE).unlink()
        return self._owner is not None

    def start_failure(self, otherwise: str) -> ServiceUnavailable:
        """The error for a job that has ended before `try_connect` was true."""
        self._refresh_listing()
        file = self._folder / PROBLEM_FILE
        problem = file.read_text(errors="replace") if file.exists() else otherwise
        return ServiceUnavailable(f"the service did not start: {problem}")

    def release(self) -> None:
        """Have the servers end."""
        if self._owner:
            self._owner.close("")

    def clean_up(self) -> None:
        """Join the servers' traces into one, and remove the group's own files."""
        trace = self._settings.trace_file
        for number in range(1, self._settings.servers if trace else 0):
            part = Path(f"{trace}.{number}")
            if part.exists():
                _cut_unfinished_line(Path(trace))
                with part.open("rb") as lines, Path(trace).open("ab") as whole:
                    # Skip the two header lines, and a line that a killed server left unfinished.
                    whole.writelines(x for n, x in enumerate(lines) if n > 1 and x.endswith(b"\n"))
                part.unlink()
        for name in (SETTINGS_FILE, PROBLEM_FILE):
            (self._folder / name).unlink(missing_ok=True)
        if self._settings.is_temporary:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _refresh_listing(self) -> None:
        """Opens the folder, which makes NFS forget that a file in it was missing."""
        os.scandir(self._folder).close()


def _cut_unfinished_line(path: Path) -> None:
    with path.open("a+b") as file:
        start = file.seek(max(0, file.tell() - _LONGEST_LINE_BYTES))
        file.truncate(start + file.read().rfind(b"\n") + 1)
