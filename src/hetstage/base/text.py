"""Counts and lists in messages, and large JSON files that people can read."""

import json
from collections.abc import Iterable, Mapping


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


def json_by_entry(tree: Mapping[str, object]) -> str:
    """JSON with a line for each entry of the top two levels. It is valid YAML too."""

    def compact(value: object) -> str:
        text = json.dumps(value, ensure_ascii=False)
        # YAML would take the escapes of a surrogate pair for two characters.
        return text if text.isprintable() else "".join(map(_escaped, text))

    def section(value: object) -> str:
        if not (isinstance(value, dict) and value):
            return compact(value)
        lines = (f"    {compact(key)}: {compact(item)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + "\n  }"

    return "{\n" + ",\n".join(f"  {compact(k)}: {section(x)}" for k, x in tree.items()) + "\n}\n"


def _escaped(letter: str) -> str:
    return letter if letter.isprintable() or letter > "\uffff" else f"\\u{ord(letter):04x}"
