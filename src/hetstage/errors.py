"""What hetstage raises. Bad arguments raise plain `ValueError` or `TypeError`."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class HetstageError(Exception):
    """The base of all the errors here."""


class StageTimeout(HetstageError, TimeoutError):
    """The call's `timeout` ran out. It has changed nothing, and can be repeated."""


class MissingData(HetstageError, LookupError):
    """The data will never be there: it was never written, has a hole, or has been released."""


class PeerFailed(HetstageError):
    """The task that would have provided the data has failed, or a server has."""


class StagingFull(HetstageError):
    """There is no room in memory or on disk, and no reader can make any."""


class ServiceUnavailable(HetstageError):
    """The service cannot be reached or has gone, or the stage is closed."""


class WorkflowError(HetstageError):
    """The workflow is faulty, or a task contradicts it."""


class RunFailed(HetstageError):
    """The workflow that `hs.run` ran has failed. `run` has its results."""

    def __init__(self, message: str, run: "Any" = None) -> None:
        super().__init__(message)
        self.run = run


class PluginError(HetstageError):
    """A reorganization plugin raised. The message has its traceback."""


class StorageError(HetstageError, OSError):
    """The storage behind a map is full, faulty or out of reach. `errno` says which."""


class MapReduceError(HetstageError):
    """A job's mapper or reducer raised, or its input, checkpoint or scratch space is at fault."""
