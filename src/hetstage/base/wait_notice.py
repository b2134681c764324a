"""A message on standard error when an unlimited wait takes long."""

import sys
import time

_SECONDS = 10


class WaitNotice:
    def __init__(self, text: str) -> None:
        self._text = text
        self._due = time.monotonic() + _SECONDS

    def print_if_due(self) -> None:
        """Prints at most once."""
        if time.monotonic() >= self._due:
            self._due = float("inf")
            print(self._text, file=sys.stderr, flush=True)
