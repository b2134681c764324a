"""The engine's errors as the package's."""

from collections.abc import Iterator
from contextlib import contextmanager

from hetstage import _engine, errors


class ServerFailed(errors.PeerFailed, errors.ServiceUnavailable):
    """A server has died or cannot be reached: a peer's failure, and the end of the service."""


# In the order of the engine's ErrorCode.
_TYPES = (
    ValueError,
    _engine.BadIndex,
    errors.StageTimeout,
    errors.MissingData,
    errors.PeerFailed,
    errors.StagingFull,
    errors.ServiceUnavailable,
    errors.WorkflowError,
    errors.PluginError,
    ServerFailed,
)


def translated(
    error: _engine.Error, call: str, name: str = "", step: int | None = None, box: object = None
) -> Exception:
    """The exception to raise, which names the call, the variable, the step and the box."""
    code, cause = error.args
    return _TYPES[code](f"{subject(call, name, step, box)}: {cause}")


@contextmanager
def translating(
    call: str, name: str = "", step: int | None = None, box: object = None
) -> Iterator[None]:
    try:
        yield
    except _engine.Error as error:
        raise translated(error, call, name, step, box) from None


def subject(call: str, name: str, step: int | None, box: object) -> str:
    """Such as "get 'u' step 3 box [:, 8:16]"."""
    index = _engine.index_text(box)
    parts = [
        call,
        name and repr(name),
        step is not None and f"step {step}",
        index and f"box {index}",
    ]
    return " ".join(part for part in parts if part)
