"""Coarrays on a small file system. To be run in a mount namespace of its own."""

import subprocess
import sys
from pathlib import Path

from storage.coarrays.programs import Job


def mount(folder, options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "x", folder], check=True)


def is_full(outcome):
    return outcome.status == 1 and "No space left on device. Free some space" in outcome.said[-1]


if __name__ == "__main__":
    cases, disk = map(Path, sys.argv[1:])
    mount(disk, "size=1m")
    assert is_full(Job(cases, disk / "mapped").run("counts", 1 << 20, mode="mapped"))

    job = Job(cases, disk / "kept")
    assert job.ends("grown") == [[3000, 3000]]
    with (disk / "filler").open("wb", buffering=0) as filler:
        filler.write(bytes(1 << 20))
    assert is_full(job.run("grown"))
    (disk / "filler").unlink()
    mount(disk, "remount,ro")
    assert "Read-only file system" in job.refuses("grown")
    mount(disk, "remount,rw")
    assert job.ends("grown") == [[6000, 6000]]
