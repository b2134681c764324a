"""What a service holds of its variables, and the tables that Jupyter shows of that."""

import html
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hetstage.arrays.dtypes import dtype_of
from hetstage.base.sizes import format_size

_MOST_ROWS = 100
_MOST_CHARACTERS = 300


def table(caption: str, header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    """All of it is shown as plain text. The classes keep MathJax from what has dollars in it."""

    def text(value: object) -> str:
        whole = str(value)
        return html.escape(whole[:_MOST_CHARACTERS] + "…" * (len(whole) > _MOST_CHARACTERS))

    def row(tag: str, cells: Iterable[object]) -> str:
        inner = "".join(f'<{tag} style="text-align: left">{text(cell)}</{tag}>' for cell in cells)
        return f"<tr>{inner}</tr>"

    body = [row("td", cells) for cells in rows[:_MOST_ROWS]]
    if len(rows) > _MOST_ROWS:
        body.append(row("td", [f"and {len(rows) - _MOST_ROWS} more"]))
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{text(caption)}</caption>'
        f"<thead>{row('th', header) if header else ''}</thead>"
        f"<tbody>{''.join(body)}</tbody></table>"
    )


def _in_brief(steps: Sequence[int]) -> str:
    """Such as "0, 10, …, 90 (10)"."""
    if len(steps) <= 6:
        return ", ".join(map(str, steps)) or "none"
    is_regular = len({b - a for a, b in itertools.pairwise(steps)}) == 1
    return (
        f"{steps[0]}, {steps[1]}, …, {steps[-1]} ({len(steps)}{'' if is_regular else ', uneven'})"
    )


@dataclass(frozen=True, repr=False)
class VariableInfo:
    """What a service held of one variable when it was asked."""

    name: str
    steps: list[int]
    """Those that are complete, in order."""
    shape: tuple[int, ...] | None
    """Of the last step, as is `dtype`. None if no step is held."""
    dtype: np.dtype[Any] | None
    held_bytes: int

    def _facts(self) -> dict[str, object]:
        return {
            "shape": "" if self.shape is None else self.shape,
            "dtype": "" if self.dtype is None else self.dtype,
            "steps": _in_brief(self.steps),
            "held": format_size(self.held_bytes),
        }

    def __repr__(self) -> str:
        facts = "; ".join(f"{key} {value}" for key, value in self._facts().items() if value != "")
        return f"<hetstage.VariableInfo {self.name!r}: {facts}>"

    def _repr_html_(self) -> str:
        return table(f"Variable {self.name}", (), list(self._facts().items()))


def variable_info(status: Mapping[str, Any]) -> VariableInfo:
    """From an item of the engine's status."""
    shape, dtype = (
        (tuple(status["shape"]), dtype_of(status["type"])) if status["type"] else (None, None)
    )
    return VariableInfo(status["name"], list(status["steps"]), shape, dtype, status["bytes_held"])


def stage_table(address: str, status: Mapping[str, Any]) -> str:
    stats = status["stats"]
    used = format_size(stats["resident_bytes"] + stats["replica_bytes"])
    bound, spilled = format_size(stats["memory_bytes"]), format_size(stats["spilled_bytes"])
    caption = f"Stage at {address}: {used} of {bound} in use, {spilled} on disk"
    rows = [
        [each.name, *each._facts().values()] for each in map(variable_info, status["variables"])
    ]
    return table(caption, ("variable", "shape", "dtype", "steps", "held"), rows)
