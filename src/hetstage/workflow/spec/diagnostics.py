"""What is wrong with a workflow file, and where."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from hetstage.errors import WorkflowError

#: The keys and list positions that lead from the top of a file to one value.
Location = tuple[str | int, ...]

_MOST_FAULTS_SHOWN = 20
_MOST_NAMES_SHOWN = 16


@dataclass(frozen=True)
class Fault:
    """`text` is a cause and a remedy; `where` is a location or a line number."""

    where: Location | int
    text: str


class Faults(Exception):
    """Raised by a stage of reading that the later stages cannot follow."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)
        self.faults = faults


def refusal(faults: Iterable[tuple[int, str]], place: Callable[[int], str]) -> WorkflowError:
    """One `place: text` line for each distinct fault, in the order of their lines."""
    lines = [f"{place(line)}: {text}" for line, text in sorted(set(faults))]
    if len(lines) > _MOST_FAULTS_SHOWN:
        lines[_MOST_FAULTS_SHOWN:] = [f"and {len(lines) - _MOST_FAULTS_SHOWN} more."]
    return WorkflowError("\n".join(lines))


def nearest(word: str, choices: Iterable[str]) -> str | None:
    by_fold = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), by_fold, n=1)
    return by_fold[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str], otherwise: str = "Remove it.") -> str:
    """A remedy for a name that is not among `choices`."""
    names = list(choices)
    if match := nearest(word, names):
        return f"Did you mean {match!r}?"
    if not names:
        return otherwise
    more = ", ..." if len(names) > _MOST_NAMES_SHOWN else ""
    return f"Use one of: {', '.join(names[:_MOST_NAMES_SHOWN])}{more}."
