"""A plugin for h5py's suite. It notes what each test has staged, before the test removes it."""

from pathlib import Path

import pytest

import hetstage as hs

names = set()


@pytest.fixture(scope="session", autouse=True)
def noted_stage():
    with hs.connect() as stage:
        yield stage
    Path("variables.txt").write_text("\n".join(names))


@pytest.fixture(autouse=True)
def _note_variables(noted_stage, request, monkeypatch):
    def note():
        names.update(noted_stage.variables())

    if tear_down := getattr(request.instance, "tearDown", None):
        monkeypatch.setattr(request.instance, "tearDown", lambda: (note(), tear_down()))
    yield
    note()
