"""A YAML file as a tree of text that remembers its line numbers.

Scalars stay exactly as typed, and the schema gives them their types. So `no` can name a task, and
`1.10` or `007` reach a program unchanged.
"""

import numbers
import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml

from hetstage.workflow.spec.diagnostics import Diagnostic, DiagnosticError, Location

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 20

#: Spaces, quotes and dashes that look as if they separate or join words or start an option.
_LOOKALIKES = re.compile(
    r"[\u00a0\u2000-\u200b\u202f\u3000\u2018\u201c\u201d]|(?<!\S)[\u2013\u2014](?=\S)"
)
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


@dataclass(frozen=True)
class Node:
    """A value of the file. In a mapping, `line` is that of its key."""

    value: "str | list[Node] | dict[str, Node]"
    line: int
    #: Left empty, or written as `null` or `~`.
    is_null: bool = False

    @property
    def entries(self) -> "dict[str, Node]":
        """Empty if it is no mapping."""
        return self.value if isinstance(self.value, dict) else {}

    def line_of(self, location: Location) -> int:
        """The line of a location, or of as much of it as the file has."""
        if not location:
            return self.line
        child = self._child(location[0])
        return child.line_of(location[1:]) if child else self.line

    def _child(self, key: str | int) -> "Node | None":
        if isinstance(self.value, dict):
            return self.value.get(str(key))
        if isinstance(self.value, str):
            return None
        if isinstance(key, int):
            return self.value[key] if key < len(self.value) else None
        # A list of names stands for a mapping from those names.
        found = (item if item.value == key else item._child(key) for item in self.value)
        return next(filter(None, found), None)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: None if n.is_null else n.plain() for key, n in self.value.items()}
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        return self.value


def parse(content: bytes) -> Node:
    """Raises `DiagnosticError`."""
    if len(content) > MAX_BYTES:
        raise DiagnosticError(Diagnostic(1, "the file is over 1 MiB. Is it a workflow file?"))
    try:
        root = yaml.compose(content, _Loader)
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise DiagnosticError(
            Diagnostic(line, f"this is not text ({error.reason}). Save it as UTF-8.")
        ) from None
    except yaml.MarkedYAMLError as error:
        raise DiagnosticError(_syntax_error(error)) from None
    if not isinstance(root, yaml.MappingNode):
        raise DiagnosticError(
            Diagnostic(1, "this is not a workflow. It needs `tasks:`; see `hetstage init`.")
        )
    return _Expander().expand(root, _line(root), depth=0)


def scalar_text(value: object) -> str | None:
    """As it would be typed in a file, if it is text, a number, a switch or a path."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return str(value) if isinstance(value, str | numbers.Number) else None


def from_data(
    value: object, places: list[Location], place: Location = (), most: float = MAX_VALUES
) -> Node:
    """Python's data, as if it were a file with a line for each value. Raises `DiagnosticError`.

    `places` gets the location of each, so that a line's number leads back to it.
    """
    line = len(places)
    places.append(place)
    if len(place) > MAX_DEPTH:
        raise _too_deep(line)
    if line > most:
        raise DiagnosticError(
            Diagnostic(0, f"it holds over {MAX_VALUES:,} values. Use `copies`, or fewer.")
        )
    if value is None:
        return Node("", line, is_null=True)
    if (text := scalar_text(value)) is not None:
        return Node(text, line)
    if isinstance(value, Mapping):
        entries = {scalar_text(key): item for key, item in value.items()}
        if None in entries or len(entries) < len(value):
            raise DiagnosticError(
                Diagnostic(line, "its keys are not distinct names. Make each a string.")
            )
        nodes = {
            str(k): from_data(item, places, (*place, str(k)), most) for k, item in entries.items()
        }
        return Node(nodes, line)
    if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
        return Node(
            [from_data(item, places, (*place, i), most) for i, item in enumerate(value)], line
        )
    remedy = "Give text, a number, a path, a list or a dict."
    raise DiagnosticError(
        Diagnostic(line, f"a {type(value).__name__} means nothing here. {remedy}")
    )


def with_texts(tree: Any, change: Callable[[str], str]) -> Any:
    """Plain data, with each text in it changed, keys included."""
    if isinstance(tree, dict):
        return {with_texts(key, change): with_texts(item, change) for key, item in tree.items()}
    if isinstance(tree, list):
        return [with_texts(item, change) for item in tree]
    return change(tree) if isinstance(tree, str) else tree


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _too_deep(line: int) -> DiagnosticError:
    cause = f"values nest over {MAX_DEPTH} deep, or an alias contains itself"
    return DiagnosticError(Diagnostic(line, f"{cause}. Flatten them."))


def _without_lookalikes(line: int, token: yaml.ScalarToken) -> yaml.ScalarToken:
    if found := _LOOKALIKES.search(token.value):
        cause = f"the {unicodedata.name(found[0]).lower()} here only looks right"
        remedy = "Retype it; if it is meant, put the whole value in plain quotes."
        raise DiagnosticError(Diagnostic(line, f"{cause}, as in text from a web page. {remedy}"))
    return token


class _Loader(yaml.SafeLoader):
    def scan_plain(self) -> yaml.ScalarToken:
        return _without_lookalikes(self.line + 1, super().scan_plain())

    def scan_block_scalar(self, style: str) -> yaml.ScalarToken:
        return _without_lookalikes(self.line + 1, super().scan_block_scalar(style))

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        try:
            token: yaml.ScalarToken = super().scan_flow_scalar(style)
        except (ValueError, OverflowError):
            cause = "this \\U escape is of no character"
            raise DiagnosticError(
                Diagnostic(self.line + 1, f"{cause}. Correct it, or use 'quotes'.")
            ) from None
        return token

    def fetch_more_tokens(self) -> None:
        # On deep nesting, PyYAML is first slow and then overflows the stack.
        if self.flow_level + len(self.indents) > MAX_DEPTH:
            raise _too_deep(self.line + 1)
        super().fetch_more_tokens()


def _syntax_error(error: yaml.MarkedYAMLError) -> Diagnostic:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    problem = ", ".join(filter(None, (error.context, error.problem)))
    if "'\\t'" in problem:
        return Diagnostic(line, "this line has a tab, which YAML forbids here. Use spaces.")
    if "'`'" in problem:
        return Diagnostic(
            line, "a backquote starts a value. Quote it, or remove Markdown's ``` lines."
        )
    if "single document" in problem:
        return Diagnostic(line, "a second YAML document starts here. Keep one workflow in a file.")
    if "undefined alias" in problem:
        remedy = "Put its &anchor further up, or quote text that starts with *."
        return Diagnostic(line, f"{problem.removeprefix('found ')}. {remedy}")
    if "duplicate anchor" in problem and error.context_mark:
        cause = f"this anchor is repeated from line {error.context_mark.line + 1}"
        return Diagnostic(line, f"{cause}. Rename one.")
    remedy = "Check the indentation, and quote text that has any of : # * { } [ ] in it."
    if error.context_mark and "end of stream" in problem:
        line, remedy = error.context_mark.line + 1, "Close the quote that opens here."
    elif error.context_mark and "flow" in problem:
        line = error.context_mark.line + 1
        remedy = "Close the bracket that opens here, and quote any ${name} inside it."
    return Diagnostic(line, f"this is not valid YAML: {problem}. {remedy}")


class _Expander:
    """Resolves aliases and merge keys, within bounds."""

    def __init__(self) -> None:
        self._values = 0

    def expand(self, node: yaml.Node, line: int, depth: int) -> Node:
        self._values += 1
        if self._values > MAX_VALUES:
            cause = f"the file holds over {MAX_VALUES:,} values once its aliases are expanded"
            raise DiagnosticError(Diagnostic(line, f"{cause}. Use fewer nested aliases."))
        if depth > MAX_DEPTH:
            raise _too_deep(line)
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            raise DiagnosticError(
                Diagnostic(line, f"the YAML tag {node.tag!r} means nothing here. Remove it.")
            )
        if isinstance(node, yaml.MappingNode):
            return Node(self._mapping(node, depth + 1), line)
        if isinstance(node, yaml.SequenceNode):
            return Node([self.expand(item, _line(item), depth + 1) for item in node.value], line)
        return Node(node.value, line, is_null=node.tag == _NULL)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        merge_line = None
        for key, value in node.value:
            line = _line(key)
            if not isinstance(key, yaml.ScalarNode):
                raise DiagnosticError(
                    Diagnostic(line, "a key must be a name. Quote it if it has brackets.")
                )
            child = self.expand(value, line, depth)
            if key.tag == _MERGE:
                if merge_line:  # YAML's readers disagree on which of the two wins.
                    cause = f"`<<` is repeated from line {merge_line}"
                    raise DiagnosticError(
                        Diagnostic(line, f"{cause}. Write `<<: [*a, *b]`, where a wins.")
                    )
                merge_line = line
                for source in child.value if isinstance(child.value, list) else [child]:
                    if not isinstance(source.value, dict):
                        raise DiagnosticError(
                            Diagnostic(line, "`<<` merges mappings. Give it one, as `*name`.")
                        )
                    merged = source.value | merged
            elif key.value in own:
                cause = f"the key {key.value!r} is repeated from line {own[key.value].line}"
                raise DiagnosticError(Diagnostic(line, f"{cause}. Remove or rename one."))
            else:
                own[key.value] = child
        return merged | own
