import textwrap

import pytest
from hdf5.workflows.pairs import HELPERS
from workflow.conftest import load, project  # noqa: F401 - they are fixtures


@pytest.fixture
def flow(project):  # noqa: F811
    plain = project.programs
    project.programs = lambda **all: plain(
        **{name: HELPERS + textwrap.dedent(source) for name, source in all.items()}
    )
    project.env["OPENBLAS_NUM_THREADS"] = "1"
    yield project
    project.until(lambda: project.processes() == [])
    left = [path for path in project.path.rglob("*") if path.is_file()]
    assert [path for path in left if b"hetstage-placeholder" in path.read_bytes()[:40]] == []
