import pytest

from hetstage._engine import kernels
from hetstage.arrays import kernels as _kernels


@pytest.fixture(scope="session")
def kokkos():
    try:
        return _kernels.load("kokkos")
    except ValueError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module", params=[*kernels.isas(), "kokkos", "kokkos-teams"])
def backend(request):
    """Each set of kernels that this machine can run."""
    if request.param.startswith("kokkos"):
        module = request.getfixturevalue("kokkos")
        yield module.backend() if request.param == "kokkos" else module.team_backend()
        return
    before = kernels.isa()
    kernels.cap_isa(request.param)
    yield kernels.backend()
    kernels.cap_isa(before)
