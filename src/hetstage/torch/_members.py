"""Names with a `*`, as the variables of each member of an ensemble."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hetstage.errors import MissingData


class Member(NamedTuple):
    """Variables whose steps belong together."""

    label: str  # What the `*` stands for.
    names: tuple[str, ...]


def has_patterns(names: Sequence[str]) -> bool:
    stars = {name.count("*") for name in names}
    if stars not in ({0}, {1}):
        raise ValueError(
            f"cannot pair the steps of {list(names)}. Give names without a `*`, or one `*` in each."
        )
    return stars == {1}


def matching(patterns: Sequence[str], variables: Iterable[str], whose: str) -> list[Member]:
    """The members that the `variables` make up. `whose` describes those, for an error."""
    known = set(variables)
    labels = {_label(pattern, name) for pattern in patterns for name in known} - {""}
    if not labels:
        raise MissingData(
            f"{list(patterns)} match none of the variables {whose}: "
            f"{', '.join(sorted(known)[:20]) or 'there are none'}."
        )
    members = [
        Member(label, tuple(pattern.replace("*", label) for pattern in patterns))
        for label in sorted(labels)
    ]
    for member in members:
        if lacking := [name for name in member.names if name not in known]:
            found = next(name for name in member.names if name in known)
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
