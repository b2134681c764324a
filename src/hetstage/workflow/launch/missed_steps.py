"""The steps that readers were due and did not get, in words, from a run's summary."""

from collections import Counter
from dataclasses import dataclass, field

from hetstage.base.text import abridged, counted
from hetstage.workflow.launch.outcome import Summary

#: By the keys of a reader's `missed`. Losses that no option has asked for come first.
_REASONS = {
    "holes": "had a hole",
    "unmatched": "not in all the variables of its `steps`",
    "deleted": "deleted",
    "ended": "still unread when it ended",
    "released": "released unread",
    "dropped": "dropped from its full queue",
    "latest": "passed over for the latest",
}


@dataclass
class _Loss:
    """The steps of one variable that a task, or the copies of an ensemble, have missed."""

    tasks: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def reasons(self) -> list[str]:
        return [reason for reason in _REASONS if self.counts[reason]]


def missed_steps(summary: Summary, most_lines: int) -> list[str]:
    """A line for each reader and variable, the least expected losses first."""
    losses: dict[tuple[str, str], _Loss] = {}
    for name, variable in summary["variables"].items():
        for task, reader in variable["readers"].items():
            # Summaries of release 0.1 lack it.
            if any((counts := reader.get("missed", {})).values()):
                declared = summary["tasks"].get(task, {}).get("ensemble") or task
                loss = losses.setdefault((declared, name), _Loss())
                loss.tasks.append(task)
                loss.counts.update(counts)
    ranked = sorted(losses, key=lambda key: list(_REASONS).index(losses[key].reasons[0]))
    lines = [_line(*key, losses[key]) for key in ranked]
    return abridged(lines, most_lines, "and {:,} more: see summary.json")


def _line(declared: str, name: str, loss: _Loss) -> str:
    who = f"{len(loss.tasks):,} copies of {declared!r}" if loss.tasks[1:] else repr(loss.tasks[0])
    why = ", ".join(f"{loss.counts[reason]:,} {_REASONS[reason]}" for reason in loss.reasons)
    return f"{who} missed {counted(loss.counts.total(), 'step')} of {name!r}: {why}"
