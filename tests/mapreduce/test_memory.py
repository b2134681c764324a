"""Pairs of many times a rank's memory."""

import json

import pytest
from mapreduce.launching import launch

PROGRAM = """
import json, re, sys
import numpy as np
from hetstage import mapreduce as mr

def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

def job(name, **settings):
    keys = lambda at: ((b"%07d" % (n * 7919 % count) * 200, 1) for n in range(int(at), count, 64))
    return mr.run(mr.Text(name), keys, task_size=8, memory="8MiB", scratch=".", **settings)

comm, count = mr.world(), 1500
job("in", checkpoint="small")
before, count = peak_bytes(), int(sys.argv[1])
result = job("in", checkpoint=sys.argv[2] or None)
if result is not None:
    assert len(result) == count
    assert all(pair == (b"%07d" % n * 200, 1) for n, pair in enumerate(result))
    assert result.spilled_bytes > count * 1400
growth = comm.gather(peak_bytes() - before)
if comm.rank == 0:
    print(json.dumps(growth))
"""


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("ranks", "keys", "checkpoint"),
    [
        (2, 100_000, ""),
        pytest.param(1, 400_000, "", marks=pytest.mark.full),
        pytest.param(3, 400_000, "checkpoint", marks=pytest.mark.full),
    ],
)
def test_resident_memory_is_bounded(tmp_path, ranks, keys, checkpoint):
    """There are 140 MB of pairs or more, and the pages that a window's readers touch count too."""
    (tmp_path / "in").write_text("".join(f"{n}\n" for n in range(64)))
    growth = json.loads(launch(ranks, "-c", PROGRAM, keys, checkpoint, cwd=tmp_path).stdout)
    assert max(growth) < 32 << 20
