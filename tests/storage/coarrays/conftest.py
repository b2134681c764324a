import pytest
from storage.coarrays.programs import COMPILER, HERE, Job, build


@pytest.fixture(scope="session", autouse=True)
def opencoarrays():
    if not COMPILER:
        pytest.skip("OpenCoarrays for Open MPI is not installed")


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    return build(HERE / "cases.f90", tmp_path_factory.mktemp("cases"))


@pytest.fixture
def job(cases, tmp_path):
    return Job(cases, tmp_path / "kept" / "mes données")
