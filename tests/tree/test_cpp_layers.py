"""The includes of csrc point one way, and no folder outgrows what a reader can survey."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CSRC = ROOT / "csrc"
MAX_UNITS = 22

ENGINE = {"base", "include", "geometry", "kernels", "wire", "pool"}
#: The four share the blocks in the pool, and call each other.
DATA_PLANE = {"server/store", "server/convert", "server/transfer", "server/gateway"}
SERVER_BASE = ENGINE | {"server/core", "server/durable"}
#: What each folder may include, besides its own files and those of subfolders not listed here.
USES = {
    "base": set(),
    "include": set(),
    "geometry": {"base"},
    "kernels": {"base", "include", "geometry"},
    "kokkos": ENGINE | {"device"},
    "wire": {"base", "geometry"},
    "pool": {"base"},
    "route": {"base", "geometry", "wire", "pool"},
    "device": ENGINE,
    "client": ENGINE | {"device", "route"},
    "capi": ENGINE | {"device", "client"},
    "server/core": ENGINE,
    "server/durable": SERVER_BASE,
    "server/index": SERVER_BASE,
    "server/trace": SERVER_BASE,
    **dict.fromkeys(DATA_PLANE, SERVER_BASE | DATA_PLANE | {"server/index", "server/trace"}),
    "server/flow": SERVER_BASE | {"server/store"},
    "server/routes": SERVER_BASE | {"route", "server/store", "server/trace", "server/flow"},
    "server": SERVER_BASE
    | DATA_PLANE
    | {"server/index", "server/trace", "server/flow", "server/routes"},
    "server/io": SERVER_BASE | {"server"},
    "server/mover": SERVER_BASE | {"mpi"},
    "python": ENGINE | {"device", "client", "server/io", "server/mover"},
    "mpi": {"base"},
    "hdf5": ENGINE | {"client", "mpi"},
    "storage": {"base", "include", "mpi"},
    "mapreduce": {"base", "include"},
    "guard": {"base"},
    "rank": {"base", "mpi"},
}

SOURCES = {
    file: file.read_text() for file in CSRC.rglob("*") if file.suffix in {".cpp", ".hpp", ".h"}
}


def includes_of(file):
    for name in re.findall(r'^#\s*include "(.+)"', SOURCES[file], re.MULTILINE):
        candidates = ((folder / name).resolve() for folder in (file.parent, CSRC, CSRC / "include"))
        yield from [path for path in candidates if path in SOURCES][:1]


def layer_of(file):
    folders = [str(folder) for folder in file.relative_to(CSRC).parents]
    return next((folder for folder in folders if folder in USES), folders[0])


GRAPH = {file: set(includes_of(file)) for file in SOURCES}


def test_each_folder_includes_only_what_it_may():
    assert {layer_of(file) for file in SOURCES} == set(USES)
    assert [
        f"{file.relative_to(CSRC)} includes {header.relative_to(CSRC)}"
        for file, headers in GRAPH.items()
        for header in headers
        if layer_of(header) not in USES[layer_of(file)] | {layer_of(file)}
    ] == []


def test_no_headers_include_each_other():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(SOURCES)


def test_decisions_use_no_socket_thread_or_clock():
    deciding = [file for file in SOURCES if layer_of(file) in {"server/flow", "server/index"}]
    forbidden = re.compile(r"<sys/socket\.h>|std::(j?thread|mutex|chrono)\b|clock_gettime")
    assert deciding and [file.name for file in deciding if forbidden.search(SOURCES[file])] == []


@pytest.mark.parametrize("tree", ["csrc", "src/hetstage"])
def test_no_folder_has_more_than_about_twenty_units(tree):
    """A header and its source are one unit."""
    units = defaultdict(set)
    for file in (ROOT / tree).rglob("*"):
        if file.suffix in {".cpp", ".hpp", ".h", ".py"} and file.stem != "__init__":
            units[str(file.parent.relative_to(ROOT))].add(file.stem)
    assert units and {name: len(one) for name, one in units.items() if len(one) > MAX_UNITS} == {}
