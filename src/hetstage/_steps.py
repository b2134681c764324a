"""Following the steps of variables."""

from collections.abc import Iterator

from hetstage import _engine
from hetstage._failures import translated
from hetstage._spec import patience


class Steps(Iterator[int]):
    """Not a generator, which one timeout would end for good."""

    def __init__(
        self,
        client: _engine.Client,
        names: list[str],
        latest: bool,
        timeout: float | None,
        keep_alive: object,
    ) -> None:
        self._client, self._names, self._latest, self._timeout = client, names, latest, timeout
        self._keep_alive = keep_alive
        self._after: int | None = -1

    def __next__(self) -> int:
        if self._after is not None:
            try:
                self._after = self._client.next(
                    self._names, self._after, self._latest, patience(self._timeout), self._timeout
                )
            except _engine.Error as error:
                raise translated(error, f"steps of {', '.join(map(repr, self._names))}") from None
        if self._after is None:
            raise StopIteration
        return self._after
