"""Tries the connector with this Python's h5py, for `hetstage doctor`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hetstage.errors import HetstageError
from hetstage.hdf5 import _settings
from hetstage.service import serve

_PROGRAM = """
import h5py, hetstage as hs
with h5py.File("trial.h5", "w") as file:
    file.create_dataset("u", data=[1, 2, 3])
with h5py.File("trial.h5") as file, hs.connect() as stage:
    assert file["u"][2] == stage.get("trial.h5/u")[2] == 3
"""


def stage_a_file() -> None:
    """Raises `HetstageError` unless a file that h5py writes is staged, and reads back."""
    with tempfile.TemporaryDirectory() as folder, serve(memory="16MiB") as service:
        added = _settings.environment([_settings.Rule("*.h5")], Path(folder), os.environ, 10, 0)
        done = subprocess.run(
            [sys.executable, "-c", _PROGRAM],
            cwd=folder,
            env=os.environ | added | {"HETSTAGE_ADDRESS": str(service.address)},
            capture_output=True,
            text=True,
        )
    if done.returncode != 0:
        last = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise HetstageError(f"h5py could not stage a file: {last}")
