"""A run's use of a persistent service."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hetstage import _engine
from hetstage.errors import HetstageError, ServiceUnavailable, WorkflowError
from hetstage.service import admin
from hetstage.service.service_folder import ServiceFolder, read_record, write_record
from hetstage.workflow.launch.persistent_service import StartRequest, start_detached, stays_live
from hetstage.workflow.launch.servers import server_options
from hetstage.workflow.plan.placement import Placement
from hetstage.workflow.plan.run_folder import RunFolder
from hetstage.workflow.spec.schema import Staging

_WATCH_SECONDS = 0.2
_MAX_RESTARTS = 3


class AttachedService:
    """Starts the service if need be, and again if it dies meanwhile."""

    def __init__(
        self, service: ServiceFolder, folder: RunFolder, warn: Callable[[str], None]
    ) -> None:
        self.address = str(folder.path)
        self._service, self._warn = service, warn
        self._restart_request = StartRequest()
        self._is_over = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def begin(self, request: StartRequest) -> None:
        self._restart_request = StartRequest(allocation=request.allocation)
        self._ensure(request)
        self._watcher.start()

    def explain(self, error: ServiceUnavailable) -> str:
        """Completes the sentence "the staging server ..." for a report."""
        how = "was stopped" if self._service.state() == "stopped" else "has failed"
        return f"in {self._service.path} {how}; its log is {self._service.log}"

    def close(self) -> None:
        self._is_over.set()

    def _ensure(self, request: StartRequest) -> None:
        if stays_live(self._service):
            return admin.AdminClient(self._service).close()
        try:
            is_dead = self._service.state() == "dead"
            if warning := start_detached(
                self._service, self._restart_request if is_dead else request
            ):
                self._warn(warning)
        except ServiceUnavailable:
            if self._service.state() != "live":  # Unless another run was quicker.
                raise
            admin.AdminClient(self._service).close()

    def _watch(self) -> None:
        restarts = 0
        while restarts < _MAX_RESTARTS and not self._is_over.wait(_WATCH_SECONDS):
            try:
                if self._service.state() == "dead":
                    restarts += 1
                    self._warn(
                        f"the service in {self._service.path} has died, and is started again."
                    )
                    self._ensure(self._restart_request)
            except (HetstageError, OSError) as error:
                self._warn(str(error))
                return


def _check_history(service: ServiceFolder, folder: RunFolder, run_id: str) -> None:
    """Refuses to resume on a service that has lost data since the run began."""
    note, own = folder.service_note, {"run": run_id, "history": service.history()}
    known = read_record(note) if note.exists() else own
    if known["run"] == run_id and known["history"] != own["history"]:
        raise WorkflowError(
            f"the service in {service.path} has lost data since this run began, as by a reboot. "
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
) -> Iterator[AttachedService]:
    """`warn` may be called from another thread."""
    service = ServiceFolder(str(staging.service))
    if service.path == folder.path:
        raise WorkflowError("`staging.service` is the run's own folder. Give it another.")
    options = server_options(staging, placement)
    attachment = AttachedService(service, folder, warn)
    attachment.begin(StartRequest(options, placement.servers, placement.allocation))
    try:
        actual = read_record(service.marker)["options"]
        if ignored := [
            k for k in options if k in staging.model_fields_set and options[k] != actual.get(k)
        ]:
            keys = ", ".join(ignored)
            warn(f"the service was running already, and does not take this run's {keys}.")
        _check_history(service, folder, run_id)
        _engine.link(bytes(folder.path), bytes(service.path), run_id)
        yield attachment
    finally:
        attachment.close()
