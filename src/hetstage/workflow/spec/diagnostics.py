"""Errors in a workflow file, and where they are."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from hetstage.errors import WorkflowError

#: The keys and list positions that lead from the top of a file to one value.
Location = tuple[str | int, ...]

_MOST_ERRORS_SHOWN = 20
_MOST_NAMES_SHOWN = 16


@dataclass(frozen=True)
class Diagnostic:
    """`text` is a cause and a remedy; `where` is a location or a line number."""

    where: Location | int
    text: str


class DiagnosticError(Exception):
    """Raised when errors prevent the later stages of reading a file."""

    def __init__(self, *errors: Diagnostic) -> None:
        super().__init__(*errors)
        self.errors = errors


def as_workflow_error(
    errors: Iterable[tuple[int, str]], place: Callable[[int], str]
) -> WorkflowError:
    """One `place: text` line for each distinct error, in the order of their lines."""
    lines = [f"{place(line)}: {text}" for line, text in sorted(set(errors))]
    if len(lines) > _MOST_ERRORS_SHOWN:
        lines[_MOST_ERRORS_SHOWN:] = [f"and {len(lines) - _MOST_ERRORS_SHOWN} more."]
    return WorkflowError("\n".join(lines))


def closest_match(word: str, choices: Iterable[str]) -> str | None:
    by_fold = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), by_fold, n=1)
    return by_fold[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str], otherwise: str = "Remove it.") -> str:
    """A remedy for a name that is not among `choices`."""
    names = list(choices)
    if match := closest_match(word, names):
        return f"Did you mean {match!r}?"
    if not names:
        return otherwise
    more = ", ..." if len(names) > _MOST_NAMES_SHOWN else ""
    return f"Use one of: {', '.join(names[:_MOST_NAMES_SHOWN])}{more}."
