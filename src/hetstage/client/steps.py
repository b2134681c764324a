"""Following the steps of variables."""

from collections.abc import Iterable, Iterator

from hetstage import _engine
from hetstage.arrays.arguments import check_name, patience
from hetstage.client.engine_errors import translated


def listed(names: str | Iterable[str]) -> list[str]:
    """One name or several, checked, and each once."""
    several = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if distinct := list(dict.fromkeys(map(check_name, several))):
        return distinct
    raise ValueError("give at least one name.")


def quoted(names: list[str]) -> str:
    return ", ".join(map(repr, names))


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
        if (step := self.next_within(self._timeout)) is None:
            raise StopIteration
        return step

    def next_within(self, timeout: float | None) -> int | None:
        """None at the end."""
        if self._after is not None:
            try:
                self._after = self._client.next(
                    self._names, self._after, self._latest, patience(timeout), timeout
                )
            except _engine.Error as error:
                raise translated(error, f"steps of {quoted(self._names)}") from None
        return self._after
