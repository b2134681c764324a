"""Faults in what a workflow says of its HDF5 files."""

import subprocess
import sys

import pytest
from workflow.conftest import refusal

from hetstage.hdf5 import _settings

SOUND = """\
tasks:
  sim:
    command: python sim.py
    writes: ["plt*.h5"]
  ana:
    command: python sim.py
    reads: ["plt*.h5"]
data:
  "plt*.h5":
    hdf5: memory
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "expected"),
    [
        ("memory", "disk", 10, "is 'disk'"),
        ("memory", "memory\n    archive: a.h5", 11, "Write `hdf5: both`"),
        ("memory", "memory\n    external: true", 11, "hetstage exec"),
        ("memory", "memory\n    datasets: {u: file}", 11, "Start from the root"),
        ("memory", "memory\n    datasets: {/u: {shalow: true}}", 11, "'shallow'"),
        ("memory", "memory\n  '*.h5': {hdf5: file}", 9, "Give each file one pattern"),
        ("hdf5: memory", "shallow: true", 10, "Add `hdf5`"),
        ("hdf5: memory", "queue: 2", 4, "nothing says where they go"),
        ('reads: ["plt*.h5"]', "reads: plt3.h5", 7, "Name that pattern"),
        ('    writes: ["plt*.h5"]', "", 7, "no task writes it"),
        ("  ana:", "  ana:\n    env: {HDF5_VOL_CONNECTOR: async}", 7, "only one connector"),
    ],
)
def test_a_fault_is_named_with_its_line(load, old, new, line, expected):
    faults = refusal(load, SOUND.replace(old, new))
    assert any(f.startswith(f"{line}: ") and expected in f for f in faults), faults


def test_a_missing_connector_and_an_old_hdf5_are_refused(load, tmp_path, monkeypatch):
    package = tmp_path / "old" / "h5py"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package.parent / "netCDF4").mkdir()
    (package.parent / "netCDF4" / "__init__.py").touch()
    library = package / "libhdf5_serial.so.103"
    shared = ["cc", "-shared", "-xc", "/dev/null", "-xnone", "-Wl,--no-as-needed", "-o"]
    subprocess.run([*shared, library, f"-Wl,-soname,{library.name}"], check=True)
    subprocess.run([*shared, package / "defs.so", library], check=True)
    old = SOUND.replace("  ana:", f"  ana:\n    env: {{PYTHONPATH: {package.parent}}}")
    [fault] = refusal(load, old.replace("python", sys.executable))
    assert "task 'ana'" in fault and "uses HDF5 1.10" in fault
    monkeypatch.setattr(_settings, "CONNECTOR", tmp_path / "none.so")
    assert "Reinstall hetstage" in refusal(load, SOUND)[0]
