"""Counts and lists in messages."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    """Such as "1 rank" or "2,048 ranks"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def abridged(items: Iterable[str], most: int, rest: str = "and {:,} more") -> list[str]:
    """At most `most` items. If there are more, the last is `rest`, with the number left out."""
    kept = list(items)
    if len(kept) > most:
        kept[most - 1 :] = [rest.format(len(kept) - most + 1)]
    return kept


def listed(names: Iterable[str], most: int = 4) -> str:
    """Such as `'a', 'b' and 'c'`."""
    words = abridged(map(repr, names), most, "{:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
