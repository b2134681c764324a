from contextlib import ExitStack

import pytest
from persistent.services import Service
from stage.harness import Child


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def folder(tmp_path, cleanup):
    """`folder(name)` is a service that has yet to be started, and that ends with the test."""

    def folder(name="stage"):
        service = Service(tmp_path / name)
        cleanup.callback(service.destroy)
        return service

    return folder


@pytest.fixture(params=[1, pytest.param(3, marks=pytest.mark.full)], ids=["lone", "group"])
def service(request, folder):
    return folder().start(request.param)


@pytest.fixture
def fork(cleanup):
    def fork(function, *arguments):
        child = Child(function, *arguments)
        cleanup.callback(child.kill)
        return child

    return fork
