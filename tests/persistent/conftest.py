import pytest
from persistent.services import Service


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
