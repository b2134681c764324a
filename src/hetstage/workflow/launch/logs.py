"""A task's output: its log file, and its last lines for reports."""

from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path

TAIL_LINES = 20
_LONGEST_LINE = 1 << 16
_LONGEST_TAIL_LINE = 500


class TaskLog:
    """Keeps the lines of different ranks whole. A `rank` of `None` is the job's `launcher`."""

    def __init__(
        self,
        path: Path,
        ranks: int,
        on_output: Callable[[str], None] | None,
        launcher: str = "mpiexec",
    ) -> None:
        self.path = path
        #: Why some output is missing from the file.
        self.error: OSError | None = None
        self._labels_ranks = ranks > 1
        self._on_output = on_output
        self._launcher = launcher
        self._partial: dict[int | None, bytes] = {}
        self._tail: deque[bytes] = deque(maxlen=TAIL_LINES)
        self._rank_tails: dict[int | None, deque[bytes]] = defaultdict(
            lambda: deque(maxlen=TAIL_LINES)
        )
        self._append(b"")

    def head(self, text: str) -> None:
        """Writes a heading that separates this job's output from earlier jobs'."""
        self._append(f"[hetstage] {text}\n".encode())

    def write(self, rank: int | None, data: bytes) -> None:
        *lines, rest = (self._partial.pop(rank, b"") + data).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._partial[rank] = rest
        if not lines:
            return
        self._rank_tails[rank].extend(lines)
        if self._labels_ranks or rank is None:
            label = f"[{self._launcher if rank is None else rank}] ".encode()
            lines = [label + line for line in lines]
        self._tail.extend(lines)
        self._append(b"\n".join(lines) + b"\n")
        if self._on_output:
            for line in lines:
                self._on_output(_text(line))

    def finish(self, rank: int | None) -> None:
        if rank in self._partial:
            self.write(rank, b"\n")

    def tail(self, rank: int | None = None) -> list[str]:
        """The last lines of `rank`; of the whole task if that is `None` or has written none."""
        own = self._rank_tails.get(rank) if rank is not None else None
        return [_text(line)[:_LONGEST_TAIL_LINE] for line in own or self._tail]

    def _append(self, data: bytes) -> None:
        try:
            with self.path.open("ab") as file:
                file.write(data)
        except OSError as error:
            self.error = error


def _text(line: bytes) -> str:
    """What a terminal would be left showing of a line."""
    return line.decode(errors="replace").rstrip().rpartition("\r")[2]
