"""Environments from conda-forge. Each is fetched once, into build/."""

import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

BUILD = Path(__file__).parents[1] / "build"


def fetched(folder, *packages):
    """The prefix of an environment with these packages."""
    prefix = BUILD / folder
    prefix.parent.mkdir(parents=True, exist_ok=True)
    if (done := prefix / "complete").exists():
        return prefix
    # One at a time, as they share micromamba's cache.
    with (BUILD / "conda.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            if not shutil.which("micromamba"):
                pytest.skip(f"there is no micromamba to install {packages[0]} with")
            shutil.rmtree(prefix, ignore_errors=True)
            create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
            subprocess.run([*create, *packages], check=True)
            done.touch()
    return prefix
