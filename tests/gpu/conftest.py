import os
from pathlib import Path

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
def gpu_for_children(gpu):
    """Lets servers and programs load the driver, and the latter import `gpu.driver`."""
    with pytest.MonkeyPatch.context() as patch:
        if not driver.has_gpu():
            patch.setenv("LD_LIBRARY_PATH", str(Path(gpu.path()).parent), prepend=os.pathsep)
        patch.setenv("PYTHONPATH", str(driver.HERE.parent), prepend=os.pathsep)
        yield gpu


@pytest.fixture(scope="module", params=[0, "1GiB"], ids=["through-host", "resident"])
def gpu_memory(request):
    return request.param


@pytest.fixture(scope="module")
def service(gpu_for_children, gpu_memory, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with hs.serve(
        "4GiB", "rasar", gpu_memory=gpu_memory, directory=folder, listen="127.0.0.1"
    ) as service:
        yield service
