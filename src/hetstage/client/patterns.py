"""Names with a `*`, as the variables of each member of an ensemble."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from hetstage.arrays.arguments import check_name
from hetstage.errors import MissingData

#: A name, or several whose steps belong together. Each may have a `*`.
Names = str | Iterable[str]


class Member(NamedTuple):
    """Variables whose steps belong together."""

    label: str  # What the `*` stands for.
    names: tuple[str, ...]


def checked(names: Names) -> tuple[str, ...]:
    several = isinstance(names, Iterable) and not isinstance(names, str)
    given: Iterable[Any] = names if several else [names]
    listed = tuple(map(check_name, given))
    if not listed:
        raise ValueError("give at least one name.")
    if {name.count("*") for name in listed} not in ({0}, {1}):
        raise ValueError(
            f"cannot match {list(listed)}. Give names without a `*`, or one `*` in each."
        )
    return listed


def is_pattern(names: Sequence[str]) -> bool:
    return "*" in names[0]


def matching(patterns: Sequence[str], variables: Collection[str], whose: str) -> list[Member]:
    """The members that the `variables` make up. `whose` describes those, for an error."""
    if not is_pattern(patterns):
        return [Member("", tuple(patterns))]
    labels = {_label(pattern, name) for pattern in patterns for name in variables} - {""}
    if not labels:
        raise MissingData(
            f"{list(patterns)} match none of the variables {whose}: "
            f"{', '.join(sorted(variables)[:20]) or 'there are none'}."
        )
    members = [
        Member(label, tuple(pattern.replace("*", label) for pattern in patterns))
        for label in sorted(labels, key=lambda label: (len(label), label))
    ]
    for member in members:
        if lacking := [name for name in member.names if name not in variables]:
            found = next(name for name in member.names if name in variables)
            raise MissingData(
                f"the variables {whose} have {found!r}, but not {lacking[0]!r}. "
                f"Add that, or make {list(patterns)} more precise."
            )
    return members


def _label(pattern: str, name: str) -> str:
    """Empty if it does not match."""
    before, _, after = pattern.partition("*")
    rest = name[len(before) :]
    return rest.removesuffix(after) if name.startswith(before) and rest.endswith(after) else ""
