"""Tries a storage window with this Python's mpi4py, for `hetstage doctor`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from hetstage.errors import HetstageError
from hetstage.programs.program import base_environment
from hetstage.storage._windows_environment import environment

_TRIAL = """
import ctypes, sys
try:
    from mpi4py import MPI
except (ImportError, RuntimeError):
    sys.exit()
win = MPI.Win.Allocate(4, comm=MPI.COMM_SELF)
win.Fence()
win.Put(b"kept", 0)
win.Fence()
win.Free()
abi = ctypes.CDLL(None).hetstage_windows_abi
abi.restype = ctypes.c_char_p
print(abi().decode())
"""


def try_a_window() -> str | None:
    """What an unmodified mpi4py program got, or `None` if it has no MPI."""
    with tempfile.TemporaryDirectory(prefix="hetstage-doctor-") as folder:
        env = base_environment()
        env |= environment([sys.executable], Path(folder), env)
        done = subprocess.run(
            [sys.executable, "-c", _TRIAL], env=env, capture_output=True, errors="replace"
        )
        if not done.returncode and not done.stdout:
            return None
        if done.returncode or [f.read_bytes() for f in Path(folder).glob("window-*")] != [b"kept"]:
            raise HetstageError(f"a window did not reach its file.\n{done.stderr}".strip())
    return f"a put reached its file; mpi4py's MPI is taken for {done.stdout.splitlines()[-1]}"
