"""Lays out tasks and variables from left to right, in the direction in which data flows."""

import itertools
import statistics
from dataclasses import dataclass

from hetstage.analysis.runs._tables import Tables
from hetstage.base.sizes import format_size
from hetstage.base.text import counted

MOST_NODES = 200

_WIDTH, _HEIGHT, _GAP_X, _GAP_Y = 164, 48, 64, 18
_LETTERS = 17
_WORST_FIRST = ("failed", "killed", "stopped", "running", "not started", "waiting", "done", "")


@dataclass(eq=False)
class Node:
    """A task or variable. One without a name is a waypoint of an edge."""

    name: str = ""
    note: str = ""
    style: str = ""
    column: int = 0
    y: float = 0

    @property
    def x(self) -> int:
        return self.column * (_WIDTH + _GAP_X)

    @property
    def label(self) -> str:
        return self.name if len(self.name) <= _LETTERS else self.name[: _LETTERS - 1] + "…"


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    edges: list[tuple[str, str]]  #: An SVG path, and a style.
    width: float
    height: float
    node_size = _WIDTH, _HEIGHT


Edges = dict[tuple[Node, Node], str]


def groups(tables: Tables) -> dict[str, list[str]]:
    """The tasks, with the copies of an ensemble together."""
    found: dict[str, list[str]] = {}
    for name, task in tables.record.summary["tasks"].items():
        found.setdefault(task.get("ensemble") or name, []).append(name)
    return found


def draw(tables: Tables, hot: set[tuple[str, str]]) -> Graph | None:
    """`hot` has the variables and readers to mark. None if there are no nodes, or too many."""
    nodes, edges = _connect(tables, hot)
    if not 0 < len(nodes) <= MOST_NODES:
        return None
    before = {node: [a for a, b in edges if b is node] for node in nodes}
    placed: list[Node] = []
    while waiting := [node for node in nodes if node not in placed]:
        # A cycle is cut at the task that the workflow names first.
        node = min(waiting, key=lambda node: any(other not in placed for other in before[node]))
        node.column = max(
            (other.column + 1 for other in before[node] if other in placed), default=0
        )
        placed.append(node)

    routes = [(_route(a, b), style) for (a, b), style in edges.items()]
    columns: list[list[Node]] = [[] for _ in range(max(node.column for node in nodes) + 1)]
    lefts: dict[Node, list[Node]] = {node: [] for node in nodes}
    for route, _ in routes:
        for left, right in itertools.pairwise(sorted(route, key=lambda node: node.column)):
            lefts.setdefault(right, []).append(left)
    for node in lefts:
        columns[node.column].append(node)
    height = max(map(len, columns)) * (_HEIGHT + _GAP_Y) - _GAP_Y
    for column in columns:
        column.sort(key=lambda node: statistics.fmean([left.y for left in lefts[node]] or [0]))
        top = (height + _GAP_Y - len(column) * (_HEIGHT + _GAP_Y)) / 2
        for row, node in enumerate(column):
            node.y = top + row * (_HEIGHT + _GAP_Y)
    paths = [(_path(route), style) for route, style in routes]
    return Graph(nodes, paths, columns[-1][0].x + _WIDTH, height)


def _connect(tables: Tables, hot: set[tuple[str, str]]) -> tuple[list[Node], Edges]:
    of_task: dict[str, Node] = {}
    grouped = groups(tables)
    for name, members in grouped.items():
        ranks = counted(tables.record.summary["tasks"][members[0]]["ranks"], "rank")
        state = min(map(tables.record.state, members), key=_WORST_FIRST.index)
        note = f"{len(members)} \N{MULTIPLICATION SIGN} {ranks}" if len(members) > 1 else ranks
        of_task |= dict.fromkeys(members, Node(name, note, f"task {state}"))
    nodes = list(dict.fromkeys(of_task.values()))

    # Variables with the same writers and readers share a node.
    ways: dict[tuple[tuple[Node, ...], ...], list[str]] = {}
    for name in tables.variables.index:
        ends = (side.get(name, []) for side in (tables.writers, tables.readers))
        way = tuple(tuple(dict.fromkeys(of_task[t] for t in end if t in of_task)) for end in ends)
        ways.setdefault(way, []).append(name)
    edges: Edges = {}
    for (writers, readers), names in ways.items():
        own = tables.variables.loc[names]
        note = f"{counted(own['steps'].max(), 'step')}, {format_size(own['put_bytes'].sum())}"
        nodes.append(node := Node(", ".join(names[:100]), note, "variable"))
        holders = [of_task.get(task) for variable, task in hot if variable in names]
        edges |= {(writer, node): "" for writer in writers}
        edges |= {(node, reader): "hot" if reader in holders else "" for reader in readers}
    settings = tables.record.settings
    # A name stands for a task, an ensemble, or a loop, which ends with its last task.
    named = of_task | {name: of_task[members[0]] for name, members in grouped.items()}
    lasts = {name: loop["tasks"][-1] for name, loop in settings.get("loops", {}).items()}
    for name, task in settings.get("tasks", {}).items():
        for earlier in (lasts.get(other, other) for other in task.get("after", [])):
            if name in named and earlier in named and named[earlier] is not named[name]:
                edges[named[earlier], named[name]] = "after"
    return nodes, edges


def _route(source: Node, target: Node) -> list[Node]:
    step = 1 if target.column > source.column else -1
    between = range(source.column + step, target.column, step)
    return [source, *(Node(column=column) for column in between), target]


def _path(route: list[Node]) -> str:
    forward = route[-1].column > route[0].column
    # An edge that leads back runs below the middle, beside one that leads there.
    leave, enter, level = (_WIDTH, 0, _HEIGHT / 2) if forward else (0, _WIDTH, _HEIGHT * 3 / 4)
    parts = [f"M{route[0].x + leave},{route[0].y + level}"]
    for a, b in itertools.pairwise(route):
        middle = (a.x + leave + b.x + enter) / 2
        parts.append(f"H{a.x + leave} C{middle},{a.y + level} {middle},{b.y + level}")
        parts.append(f"{b.x + enter},{b.y + level}")
    return " ".join(parts)
