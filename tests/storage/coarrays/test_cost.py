"""A program whose checkpoints take most of its time is told so."""

import re
import subprocess

import pytest


@pytest.mark.parametrize("mode", ["checkpoint", pytest.param("mapped", marks=pytest.mark.full)])
def test_checkpoints_that_dominate_name_the_setting(job, tmp_path_factory, mode):
    scratch = str(tmp_path_factory.mktemp("mpi"))
    arguments = job.arguments(scratch, "hurries", images=1, mode=mode)
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(**arguments, **quiet, stderr=subprocess.PIPE) as endless:
        try:
            line = next(line for line in endless.stderr if line.startswith("hetstage: "))
        finally:
            endless.terminate()
    share, seconds = re.search(r"taken (\d+)% .* Set PCAF_SYNCFREQ=(\d+)s", line).groups()
    assert 50 <= int(share) <= 100
    assert int(seconds) >= 1
