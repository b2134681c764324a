"""Archivers that are killed, or find their disk full, at seeded points; and then go on.

Usage: python -m archives.sweeps (kills | disks) FOLDER SUFFIX TRIALS. Kills need killer.c
preloaded, and disks a mount namespace of their own.
"""

import ctypes
import errno
import mmap
import os
import random
import shutil
import signal
import subprocess
import sys
import traceback
from contextlib import closing
from pathlib import Path

import h5py
import pytest
import zarr
from archives.writing import new_step, pattern, whole_steps, writer_of
from numpy.testing import assert_array_equal

from hetstage.archives import is_archive

NAMES = ["u", "v"]
#: Enough steps for HDF5 to split the nodes of a group's index, and to move its heap of names.
BATCHES = {".h5": [1, 2, 9, 130, 1, 8], ".vtkhdf": [1, 1, 2, 9], ".zarr": [1, 2]}


def archive(path, lock, report=lambda name, count: None):
    """Writes what two variables still lack, and reports how many steps each is sure of."""
    with (
        closing(writer_of(path, "u", NAMES, lock=lock)) as u,
        closing(writer_of(path, "v", NAMES, lock=lock)) as v,
    ):
        count = 0
        for size in BATCHES[path.suffix]:
            numbers, count = range(count, count + size), count + size
            for name, writer in zip(NAMES, (u, v), strict=True):
                due = [n for n in numbers if n not in writer.archived]
                if due:
                    writer.append([new_step(n, pattern(n), {"text": f"{n}"}) for n in due])
                report(name, count)


def seen_by_its_library(path, name):
    """How many steps a program finds that knows nothing of hetstage. All must be whole."""
    if path.suffix == ".zarr":
        group = zarr.open_group(path, mode="r")
        if name not in group:
            return 0
        steps = dict(
            zip(group[group[name].metadata.dimension_names[0]][:], group[name][:], strict=True)
        )
    else:
        with h5py.File(path) as file:
            if path.suffix == ".h5":
                steps = {int(n): dataset[...] for n, dataset in file[name].items()}
            elif "Steps" in (view := file["VTKHDF"]):
                times = view["Steps/Values"][:]
                assert len(times) == view["Steps"].attrs["NSteps"]
                steps = {int(t): view["PointData"][name][n].T for n, t in enumerate(times)}
            else:
                steps = {0: view["PointData"][name][...].T} if len(view) else {}
    assert sorted(steps) == list(range(len(steps)))
    assert_array_equal([steps[n] for n in sorted(steps)], [pattern(n) for n in sorted(steps)])
    return len(steps)


def check(path, reported):
    if not is_archive(path):
        assert not any(reported.values()) and not path.is_file()
        return
    for name in NAMES:
        steps = whole_steps(path, name)
        assert steps == list(range(len(steps))) and len(steps) >= reported[name]
        assert seen_by_its_library(path, name) >= min(reported.values())


def complete(path, lock):
    archive(path, lock)
    check(path, dict.fromkeys(NAMES, sum(BATCHES[path.suffix])))
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def killed(path, lock, call):
    """What the archiver had reported, and how many calls it had left if it has survived."""
    counts = memoryview(mmap.mmap(-1, 24)).cast("q")
    if not (pid := os.fork()):
        try:
            (killer := ctypes.CDLL(None)).kill_at(call)
            archive(path, lock, lambda name, count: counts.__setitem__(NAMES.index(name), count))
            counts[2] = killer.kill_at(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == (0 if counts[2] else -signal.SIGKILL)
    return dict(zip(NAMES, counts, strict=False)), counts[2]


def kills(folder, suffix, trials):
    path, lock = folder / f"a{suffix}", folder / "lock"
    calls = 10**6 - killed(path, lock, 10**6)[1]
    complete(path, lock)
    assert calls > 20
    for call in random.Random(1).sample(range(1, calls + 1), min(trials, calls)):
        print("call", call, "of", calls, flush=True)
        check(path, killed(path, lock, call)[0])
        complete(path, lock)


def disks(folder, suffix, trials):
    def mount(options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "x", disk], check=True)

    (disk := folder / "disk").mkdir()
    path, lock = disk / f"a{suffix}", folder / "lock"
    mount("size=64m")
    archive(path, lock)
    pages = shutil.disk_usage(disk).used // 4096
    complete(path, lock)
    for size in random.Random(2).sample(range(1, pages), min(trials, pages - 1)):
        print(size, "pages of", pages, flush=True)
        mount(f"remount,size={size * 4096}")
        reported = dict.fromkeys(NAMES, 0)
        with pytest.raises(OSError) as caught:
            archive(path, lock, reported.__setitem__)
        assert caught.value.errno == errno.ENOSPC
        check(path, reported)
        mount("remount,size=64m")
        complete(path, lock)


if __name__ == "__main__":
    sweep, folder, suffix, trials = sys.argv[1:]
    {"kills": kills, "disks": disks}[sweep](Path(folder), suffix, int(trials))
