import functools
import gc
import os
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import pytest

import hetstage as hs
from hetstage import storage

PRELUDE = """
import os, sys, numpy as np
from hetstage import StorageError
from hetstage.storage import ummap
"""


@pytest.fixture(autouse=True)
def own_node(monkeypatch):
    """Each test has a limit for the node to itself, and leaves nothing of it behind."""
    for name in [name for name in os.environ if name.startswith("UMMAP_")]:
        monkeypatch.delenv(name)
    group = uuid.uuid4().hex
    monkeypatch.setenv("UMMAP_MEM_GROUP", group)
    yield group
    if any(Path("/dev/shm").glob(f"ummap-*{group}")):
        gc.collect()
    for book in Path("/dev/shm").glob(f"ummap-*{group}"):  # Of processes that were killed.
        book.unlink()


@pytest.fixture(params=["userfaultfd", "mprotect"])
def mechanism(request, own_node, monkeypatch):
    monkeypatch.setenv("UMMAP_MECHANISM", request.param)
    return request.param


@pytest.fixture
def ummap(mechanism):
    return functools.partial(storage.ummap, mechanism=mechanism)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with hs.serve(memory="16MiB", directory=folder, listen="127.0.0.1") as running:
        yield running


@pytest.fixture
def path(tmp_path):
    return tmp_path / "array.bin"


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Runs a program in the test's folder."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")

    def run(program, status=0, under=()):
        command = [*under, sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
        assert done.returncode == status, done.stderr
        return done

    return run
