"""A run's use of a persistent service."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hetstage import _engine
from hetstage.errors import HetstageError, ServiceUnavailable, WorkflowError
from hetstage.service import admin
from hetstage.service.service_folder import Home, read_record, write_record
from hetstage.workflow.launch.persistent_service import Order, start_detached, stays_live
from hetstage.workflow.launch.servers import server_options
from hetstage.workflow.plan.placement import Placement
from hetstage.workflow.plan.run_folder import RunFolder
from hetstage.workflow.spec.schema import Staging

_WATCH_SECONDS = 0.2
_MAX_REVIVALS = 3


class Attachment:
    """Starts the service if need be, and again if it dies meanwhile."""

    def __init__(self, home: Home, folder: RunFolder, warn: Callable[[str], None]) -> None:
        self.address = str(folder.path)
        self._home, self._warn = home, warn
        self._again = Order()
        self._is_over = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def begin(self, order: Order) -> None:
        self._again = Order(allocation=order.allocation)
        self._ensure(order)
        self._watcher.start()

    def explain(self, error: ServiceUnavailable) -> str:
        """What follows "the staging server" in a report."""
        how = "was stopped" if self._home.state() == "stopped" else "has failed"
        return f"in {self._home.path} {how}; its log is {self._home.log}"

    def close(self) -> None:
        self._is_over.set()

    def _ensure(self, order: Order) -> None:
        if stays_live(self._home):
            return admin.Session(self._home).close()
        try:
            is_dead = self._home.state() == "dead"
            if warning := start_detached(self._home, self._again if is_dead else order):
                self._warn(warning)
        except ServiceUnavailable:
            if self._home.state() != "live":  # Unless another run was quicker.
                raise
            admin.Session(self._home).close()

    def _watch(self) -> None:
        revivals = 0
        while revivals < _MAX_REVIVALS and not self._is_over.wait(_WATCH_SECONDS):
            try:
                if self._home.state() == "dead":
                    revivals += 1
                    self._warn(f"the service in {self._home.path} has died, and is started again.")
                    self._ensure(self._again)
            except (HetstageError, OSError) as error:
                self._warn(str(error))
                return


def _check_history(home: Home, folder: RunFolder, run_id: str) -> None:
    """A run is resumed only on a service that has all that it has done."""
    note, own = folder.service_note, {"run": run_id, "history": home.history()}
    known = read_record(note) if note.exists() else own
    if known["run"] == run_id and known["history"] != own["history"]:
        raise WorkflowError(
            f"the service in {home.path} has lost data since this run began, as by a reboot. "
            "Run the workflow anew."
        )
    write_record(note, own)


@contextmanager
def attached(
    staging: Staging,
    placement: Placement,
    folder: RunFolder,
    run_id: str,
    warn: Callable[[str], None],
) -> Iterator[Attachment]:
    """`warn` may be called from another thread."""
    home = Home(str(staging.service))
    if home.path == folder.path:
        raise WorkflowError("`staging.service` is the run's own folder. Give it another.")
    options = server_options(staging, placement)
    attachment = Attachment(home, folder, warn)
    attachment.begin(Order(options, placement.servers, placement.allocation))
    try:
        actual = read_record(home.marker)["options"]
        if unheeded := [
            k for k in options if k in staging.model_fields_set and options[k] != actual.get(k)
        ]:
            keys = ", ".join(unheeded)
            warn(f"the service was running already, and does not take this run's {keys}.")
        _check_history(home, folder, run_id)
        _engine.link(bytes(folder.path), bytes(home.path), run_id)
        yield attachment
    finally:
        attachment.close()
