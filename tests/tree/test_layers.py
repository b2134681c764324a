"""The package's imports point one way."""

import ast
import graphlib
from pathlib import Path

import hetstage

PACKAGE = Path(hetstage.__file__).parent
#: Each imports only from those before it.
LAYERS = [
    "errors",
    "_version",
    "base",
    "programs",
    "arrays",
    "client",
    "stage",
    "service",
    "hdf5",
    "storage",
    "mapreduce",
    "torch",
    "archives",
    "workflow.spec",
    "workflow.jobs",
    "workflow.plan",
    "workflow.launch",
    "workflow",
    "analysis",
    "api",
    "__init__",
    "cli",
    "__main__",
]

FILES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
    if file.relative_to(PACKAGE).parts[0] != "workflows"
}


def imports_of(module):
    for node in ast.walk(ast.parse(FILES[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                if (inner := f"{node.module}.{alias.name}") in FILES:
                    yield inner
                elif node.module in FILES and not (
                    node.module == "hetstage" and alias.name[0] == "_"
                ):
                    yield node.module  # Unless it is an extension module, which imports nothing.


def layer_of(module):
    parts = FILES[module].relative_to(PACKAGE).with_suffix("").parts
    return two if (two := ".".join(parts[:2])) in LAYERS else parts[0]


GRAPH = {module: set(imports_of(module)) for module in FILES}


def test_no_layer_imports_from_a_later_one():
    height = {module: LAYERS.index(layer_of(module)) for module in FILES}
    assert [(a, b) for a in GRAPH for b in GRAPH[a] if height[b] > height[a]] == []


def test_no_modules_import_each_other():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(FILES)


def test_what_starts_in_every_rank_imports_nothing_of_the_package():
    standalone = [module for module in FILES if ".standalone." in module]
    assert standalone and not any(GRAPH[module] for module in standalone)
