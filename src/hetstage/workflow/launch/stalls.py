"""Detects stalls and deadlocks. A stall is no error, as ranks may be waiting inside MPI."""

from typing import Any

from hetstage.workflow.spec.values import ARCHIVER_PREFIX

FIRST_REPORT_SECONDS = 10.0
_MOST_LINES = 12


class DeadlockWatch:
    """Confirms a deadlock, as waits can look like a cycle while a message is between servers."""

    def __init__(self) -> None:
        self._deadlocked_waits: object = None

    def is_proven(self, status: dict[str, Any]) -> bool:
        """Whether this status and the one before show a deadlock, with the same waits."""
        deadlocked_waits = {wait["id"] for wait in status["waits"]} if status["deadlock"] else None
        before, self._deadlocked_waits = self._deadlocked_waits, deadlocked_waits
        return deadlocked_waits is not None and deadlocked_waits == before


class StallWatch:
    """Each report doubles the quiet time before the next, so slow steps do not fill the screen."""

    def __init__(self) -> None:
        self._quiet_seconds = FIRST_REPORT_SECONDS
        self._seen: object = None
        self._since = 0.0

    def report(self, status: dict[str, Any], now: float) -> str | None:
        """Who waits for what, if it is time to say so. `status` is the server's."""
        waits = [
            wait
            for wait in status["waits"]
            if not wait["task"].startswith(ARCHIVER_PREFIX) or "from outside" in wait["text"]
        ]
        transfers = sum(task["puts"] + task["gets"] for task in status["tasks"])
        seen = (transfers, {wait["id"] for wait in waits})
        if seen != self._seen:
            self._seen, self._since = seen, now
        if not waits or now - self._since < self._quiet_seconds:
            return None
        self._quiet_seconds *= 2
        heading = f"No data has moved for {now - self._since:.0f} s. The run goes on:"
        return "\n  ".join([heading, *wait_lines(waits)[:_MOST_LINES]])


def wait_lines(waits: list[dict[str, Any]]) -> list[str]:
    """Who waits for what, with one line for all ranks of a task that wait for the same."""
    ranks: dict[tuple[str, str], set[int]] = {}
    for wait in waits:
        ranks.setdefault((wait["task"], wait["text"]), set()).add(wait["rank"])
    return [f"{task} ({_ranks(r)}) {text}" for (task, text), r in sorted(ranks.items())]


def _ranks(ranks: set[int]) -> str:
    if len(ranks) > 4:
        return f"{len(ranks)} ranks"
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, sorted(ranks)))}"
