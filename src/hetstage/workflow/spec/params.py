"""Substitution of `$name`, `${name}` and `$$` in a workflow's text."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace

from hetstage.workflow.spec.diagnostics import (
    Diagnostic,
    DiagnosticError,
    Location,
    closest_match,
    suggest,
)
from hetstage.workflow.spec.document import MAX_DEPTH, Node
from hetstage.workflow.spec.values import COPY, ITERATION

MAX_TEXT = 1 << 24

_NAME = r"[^\W\d]\w*"
_REFERENCE = re.compile(rf"\$(?:(\$)|({_NAME})|\{{({_NAME})\}}|(\{{[^}}]*\}}?))")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
#: YAML has often made a space of the line break after a backslash.
_CONTINUED_OR_QUOTED = re.compile(rf"((?<!\S)\\\s)|{_QUOTED.pattern}", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[<>|`]+|&&|\$\(|(?<!\S)[&;#]|;(?!\S)")
#: A further line that is neither indented nor an option.
_NEXT_COMMAND = re.compile(r"\n([^\s-]\S*)")
_COUNTER_SCOPES = {
    "copy": "in a task with `copies`",
    "iteration": "in a task of one of the `loops`",
}


def escape(text: str) -> str:
    """Text that substitution turns back into `text`."""
    return unexpanded(text.replace("$", "$$"))


def unexpanded(text: str) -> str:
    """The text with `COPY` and `ITERATION` written as `${copy}` and `${iteration}`."""
    return text.replace(COPY, "${copy}").replace(ITERATION, "${iteration}")


def misplaced_text(counter: str) -> str:
    return f"${counter} has a value only {_COUNTER_SCOPES[counter]}"


def substitute(root: Node, overrides: Mapping[str, str], environ: Mapping[str, str]) -> Node:
    """The tree with every reference replaced, and each command split into its arguments.

    A name is looked up in `overrides`, then in the file's `params`, then in `environ`. In a
    file with copies or loops, `$copy` and `$iteration` become `COPY` and `ITERATION`.
    Raises `DiagnosticError`.
    """
    assert isinstance(root.value, dict)
    section = root.value.get("params", Node({}, root.line))
    scope = _Scope(_declarations(section), overrides, environ, _counters(root.value))
    for name in scope.counters.keys() & scope.names:
        cause = f"hetstage sets ${name} itself, {_COUNTER_SCOPES[name]}"
        scope.error(section.line_of((name,)), f"{cause}. Rename the parameter.")
    for name in [name for name, value in overrides.items() if "\0" in value]:
        scope.error(section.line, f"the value for {name!r} has a NUL character. Remove it.")
    rest = {k: node for k, node in root.value.items() if k != "params" and not k.startswith("x-")}
    resolved = scope.mapping(rest, ())
    params = {n: Node(unexpanded(scope.value(n, section.line)), section.line) for n in scope.names}
    for name in overrides.keys() - scope.declared.keys() - scope.used:
        remedy = suggest(name, scope.declared, otherwise="Add it under `params`, and use it.")
        scope.error(section.line, f"--set {name}: the workflow has no such parameter. {remedy}")
    if scope.errors:
        raise DiagnosticError(*scope.errors)
    return Node(resolved | {"params": Node(params, section.line)}, root.line)


def _counters(top: dict[str, Node]) -> dict[str, str]:
    """The counters that this file can use. A parameter may have the name of any other."""
    counters = {"iteration": ITERATION} if "loops" in top and top["loops"].entries else {}
    tasks = top["tasks"].entries.values() if "tasks" in top else ()
    return counters | ({"copy": COPY} if any("copies" in task.entries for task in tasks) else {})


def _declarations(section: Node) -> dict[str, Node]:
    if section.is_null:
        return {}
    if not isinstance(section.value, dict):
        raise DiagnosticError(
            Diagnostic(section.line, "params must be a mapping. Write `params: {n: 96}`.")
        )
    for name, node in section.value.items():
        if not re.fullmatch(_NAME, name):
            remedy = "Write `name: value`, with letters, digits and _ in the name."
            raise DiagnosticError(
                Diagnostic(node.line, f"{name!r} cannot name a parameter. {remedy}")
            )
        if not isinstance(node.value, str):
            cause = f"the parameter {name!r} is not a single value"
            raise DiagnosticError(
                Diagnostic(node.line, f"{cause}. Quote it, or make it several parameters.")
            )
    return section.value


class _Scope:
    def __init__(
        self,
        declared: dict[str, Node],
        overrides: Mapping[str, str],
        environ: Mapping[str, str],
        counters: dict[str, str],
    ) -> None:
        self.counters = counters
        self.declared = declared
        self.names = [*declared, *overrides]
        self.used: set[str] = set()
        self.errors: list[Diagnostic] = []
        self._values = {**overrides, **counters}
        self._environ = environ
        self._resolving: list[str] = []
        self._characters = 0

    def error(self, line: int, text: str) -> str:
        self.errors.append(Diagnostic(line, text))
        return ""

    def value(self, name: str, line: int) -> str:
        if name in self._values:
            return self._values[name]
        if name in self.declared and name not in self._resolving:
            self._values[name] = self._declared_value(name)
            return self._values[name]
        if name in self._environ:
            return self._environ[name]
        if name in self._resolving:
            cycle = " -> ".join([*self._resolving[self._resolving.index(name) :], name])
            return self.error(line, f"parameters refer to each other: {cycle}. Break the cycle.")
        if name in _COUNTER_SCOPES:
            return self.error(
                line, f"{misplaced_text(name)}. Add those, or a parameter of that name."
            )
        match = closest_match(name, [*self.names, *self.counters])
        remedy = f"Did you mean ${match}?" if match else "Add it, or write $$ for a dollar sign."
        return self.error(line, f"${name} is neither in `params` nor in the environment. {remedy}")

    def _declared_value(self, name: str) -> str:
        node = self.declared[name]
        if node.is_null:
            remedy = f"Give it one, or run with --set {name}=VALUE."
            return self.error(node.line, f"the parameter {name!r} has no value. {remedy}")
        if len(self._resolving) > MAX_DEPTH:
            cause = f"parameters refer to each other over {MAX_DEPTH} deep"
            raise DiagnosticError(Diagnostic(node.line, f"{cause}. Shorten the chain."))
        self._resolving.append(name)
        text = self._text(str(node.value), node.line)
        self._resolving.pop()
        return text

    def _count(self, text: str, line: int) -> str:
        self._characters += len(text)
        if self._characters > MAX_TEXT:
            raise DiagnosticError(
                Diagnostic(line, "the file expands to over 16 MiB of text. Repeat less.")
            )
        return text

    def _text(self, text: str, line: int) -> str:
        def replacement(match: re.Match[str]) -> str:
            dollar, bare, braced, malformed = match.groups()
            if malformed:
                remedy = "Write ${name}, or $$ for a dollar sign."
                return self.error(line, f"${malformed} is not a parameter. {remedy}")
            if dollar:
                return dollar
            self.used.add(bare or braced)
            return self._count(self.value(bare or braced, line), line)

        if "\0" in text:
            return self.error(line, "this value has a NUL character. Remove it.")
        return _REFERENCE.sub(replacement, self._count(text, line))

    def mapping(self, nodes: dict[str, Node], location: Location) -> dict[str, Node]:
        resolved: dict[str, Node] = {}
        for key, node in nodes.items():
            name = self._text(key, node.line)
            if name in resolved:
                self.error(node.line, f"two keys here both become {name!r}. Rename one.")
            resolved[name] = self._node(node, (*location, name))
        return resolved

    def _node(self, node: Node, location: Location) -> Node:
        if isinstance(node.value, dict):
            return replace(node, value=self.mapping(node.value, location))
        if isinstance(node.value, list):
            items = [self._node(item, (*location, i)) for i, item in enumerate(node.value)]
            return replace(node, value=items)
        if location[0] == "tasks" and location[2:] in (("command",), ("launcher_args",)):
            # Split first, so that a parameter's spaces and quotes stay one argument's text.
            words = self._words(self._count(node.value, node.line), node.line)
            return replace(node, value=[Node(self._text(w, node.line), node.line) for w in words])
        return replace(node, value=self._text(node.value, node.line))

    def _words(self, command: str, line: int) -> list[str]:
        command = command.replace("\\\n", " ")
        command = _CONTINUED_OR_QUOTED.sub(lambda found: " " if found[1] else found[0], command)
        try:
            words = shlex.split(command)
        except ValueError as error:
            remedy = "Balance its quotes, or write it as a list of arguments."
            self.error(line, f"the command cannot be split: {str(error).lower()}. {remedy}")
            return []
        unquoted = _QUOTED.sub("_", command).lstrip()
        if syntax := _SHELL_SYNTAX.search(unquoted):
            cause = f"commands run without a shell, so the program would get the {syntax[0]!r}"
            self.error(line, f"{cause}. Quote it, or write [sh, -c, 'the command'].")
        elif second := _NEXT_COMMAND.search(unquoted):
            cause = f"a task has one command, so the line of {second[1]!r:.40} would be arguments"
            self.error(line, f"{cause}. Indent it if so, or write [sh, -c, 'one && the other'].")
        return words
