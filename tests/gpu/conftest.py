import pytest
from gpu import driver

import hetstage as hs

collect_ignore = [] if driver.has_gpu() else ["test_libraries.py"]


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    if driver.has_gpu():
        return driver.Gpu("libcuda.so.1")
    return driver.Gpu(driver.build_simulation(tmp_path_factory.mktemp("driver")))


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with hs.serve(memory="4GiB", policy="rasar", directory=folder, listen="127.0.0.1") as service:
        yield service
