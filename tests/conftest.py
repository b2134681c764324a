import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings
from stage.harness import Child

import hetstage as hs

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def fork(cleanup):
    """`fork(function, *arguments)` runs it in a process that ends with the test."""

    def fork(function, *arguments):
        child = Child(function, *arguments)
        cleanup.callback(child.kill)
        return child

    return fork


@pytest.fixture
def stage(service):
    """A client of the `service` of the test's folder or module, which it leaves empty."""
    with hs.connect(service.address) as connected:
        yield connected
        for name in connected.variables():
            connected.delete(name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every tool, so there a skipped test is a failed one."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
