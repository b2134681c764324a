"""Shuts an ext4 file system in a file down under a job, which drops all that is not yet on its
disk. To be run in a mount namespace of its own."""

import fcntl
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from storage.coarrays.programs import Job, Outcome, check_march

EXT4_IOC_SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, struct.pack("I", 2)


@contextmanager
def mounted(image, folder):
    subprocess.run(["mount", "-o", "loop", image, folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", folder], check=True)


def cut_power(folder):
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, WITHOUT_FLUSHING)
    os.close(descriptor)


if __name__ == "__main__":
    cases, root = map(Path, sys.argv[1:])
    image, disk = root / "image", root / "disk"
    disk.mkdir()
    subprocess.run(["mkfs.ext4", "-q", image, "32M"], check=True)
    job, choose, passed = Job(cases, disk / "a" / "kept"), random.Random(6), 0
    for _ in range(25):
        with mounted(image, disk), tempfile.TemporaryDirectory() as scratch:
            arguments = job.arguments(scratch, "marches", 10**6)
            with subprocess.Popen(**arguments, stdout=subprocess.PIPE) as running:
                output = "".join(running.stdout.readline() for _ in range(choose.randint(3, 8)))
                time.sleep(choose.uniform(0, 0.01))
                cut_power(disk)
                output += running.stdout.read()
        assert "passed" in output
        passed = check_march(Outcome(running.returncode, output, ""), passed)

    # Mapped files, whose images die as soon as they are past a `sync images`.
    job, options = Job(cases, disk / "mapped"), {"images": 4, "mode": "mapped"}
    for wanted in ([0, 0, 0, 0], [7002, 7001, 7004, 7003]):
        with mounted(image, disk):
            assert job.crashes("paired", 1, **options) == [wanted]
            cut_power(disk)
