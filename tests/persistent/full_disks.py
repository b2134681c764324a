"""Fills small file systems under a service. To be run in a mount namespace of its own."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from persistent.services import Service, pattern

import hetstage as hs

COUNT = 1 << 17  # 1 MiB.


def mount(folder, size, *options):
    folder.mkdir(exist_ok=True)
    subprocess.run(
        ["mount", "-t", "tmpfs", *options, "-o", f"size={size}", "x", folder], check=True
    )
    return folder


def fill_up(stage, cause):
    """How many steps it took."""
    with pytest.raises(hs.StagingFull, match=cause):
        for step in itertools.count():
            stage.put("u", pattern(step, COUNT), step)
    return step


def check(stage, steps):
    for step in range(steps):
        assert_array_equal(stage.get("u", step), pattern(step, COUNT))


def small_disk(service, disk):
    stage = service.start(memory="4MiB").connect()
    stage.put("first", 1)
    service.back_up(disk / "copy")
    steps = fill_up(stage, "No space left|spill_limit")
    with pytest.raises(hs.StagingFull, match=r"No space left.*goes on with all its data"):
        service.back_up(disk / "copy")
    with pytest.raises(hs.StagingFull, match="No space left"):
        service.stop()
    check(stage, steps)
    copy = Service(disk.parent / "restored").start(restore=disk / "copy")
    names = copy.connect().variables()
    copy.destroy()
    assert names == ["first"]
    mount(disk, "64m", "-o", "remount")
    service.stop()
    check(service.start().connect(), steps)


def small_memory(service):
    stage = service.start(memory="1GiB", spill=False).connect()
    steps = fill_up(stage, "no memory for")
    for serial in range(400):  # The journal is compacted, with no room to spare.
        with hs.connect(service.path) as visitor:
            visitor.put("note", np.zeros(0), attrs={"text": str(serial) * 3000})
            visitor.delete("note")
    service.crash()
    check(stage, steps)
    stage.delete("u", steps - 1)
    service.stop()


def small_memory_by_default(service):
    stage = service.start().connect()
    for step in range(24):
        stage.put("u", pattern(step, COUNT), step)
    check(stage, 24)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    disk = mount(root / "disk", "6m")
    services = Service(disk / "stage"), Service(root / "stage"), Service(root / "spilling")
    try:
        small_disk(services[0], disk)
        services[0].destroy()
        os.environ["HETSTAGE_SHM"] = str(mount(root / "shm", "16m"))
        small_memory(services[1])
        small_memory_by_default(services[2])
    finally:
        for each in services:
            each.destroy()
