"""Windows on a loop device, which takes root to make."""

import os
import subprocess
import sys

import numpy as np
import pytest
from storage.windows import mpis

pytestmark = [pytest.mark.full, pytest.mark.timeout(300)]

PROGRAM = """
import sys
from mpi4py import MPI
comm, size = MPI.COMM_WORLD, int(sys.argv[2])
hints = {"alloc_type": "storage", "storage_alloc_filename": sys.argv[1]}
hints |= {"storage_alloc_offset": str(512 + size * comm.rank), "storage_alloc_unlink": sys.argv[3]}
try:
    win = MPI.Win.Allocate(size, 1, MPI.Info.Create(hints), comm)
except MPI.Exception as error:
    print(error)
else:
    data = bytes([comm.rank + 1]) * size
    win.Fence()
    win.Put(data, 1 - comm.rank)
    win.Fence()
    win.Free()
"""


@pytest.fixture
def disk(tmp_path):
    """Gives the device of an image of 1 MiB of sevens, with these options for losetup."""
    devices = []
    np.full(1 << 20, 7, "u1").tofile(tmp_path / "image")

    def attach(*options):
        command = ["losetup", "--find", "--show", *options, tmp_path / "image"]
        made = subprocess.run(command, capture_output=True, text=True)
        if made.returncode:
            pytest.skip(f"no loop device: {made.stderr}")
        devices.append(made.stdout.strip())
        return devices[-1]

    yield attach
    for device in devices:
        subprocess.run(["losetup", "--detach", device], check=True)


def run(name, device, size, folder, unlink="false"):
    command = [sys.executable, "-c", PROGRAM, device, str(size), unlink]
    return mpis.find(name).run(2, command, folder).stdout


@pytest.mark.parametrize("name", ["mpich", "openmpi4"])
def test_ranks_share_a_device(name, disk, tmp_path):
    assert run(name, disk(), 5000, tmp_path) == ""
    expected = np.repeat([7, 2, 1, 7], [512, 5000, 5000, (1 << 20) - 10512])
    assert np.array_equal(np.fromfile(tmp_path / "image", "u1"), expected)


def test_a_device_that_is_unfit_is_refused(disk, tmp_path):
    device = disk()
    assert "has 1048576 bytes" in run("mpich", device, 1 << 19, tmp_path)
    assert "would remove the device" in run("mpich", device, 8, tmp_path, unlink="true")
    assert "writable" in run("mpich", disk("--read-only"), 8, tmp_path)
    held = os.open(device, os.O_RDONLY | os.O_EXCL)  # As a mount holds it.
    try:
        assert "is mounted or in use" in run("mpich", device, 8, tmp_path)
    finally:
        os.close(held)
    assert set(np.fromfile(tmp_path / "image", "u1")) == {7}
