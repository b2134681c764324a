import re
import shutil
import subprocess
import sys

import pytest


@pytest.mark.skipif(not shutil.which("gfortran"), reason="gfortran is not installed")
@pytest.mark.timeout(400)
def test_a_quick_run_measures_every_language(request):
    pytest.importorskip("hetstage._kokkos", reason="no Kokkos is installed")
    # In a process of its own, since Kokkos can start only once in each.
    command = [sys.executable, "-m", "benchmarks.languages", "--quick"]
    printed = subprocess.check_output(command, cwd=request.config.rootpath, text=True)
    assert len(re.findall(r"^\| [^|]+ \|(?: [\d.e+]+ [µm]?s \|){4}", printed, re.MULTILINE)) == 8
    assert len(re.findall(r"\| (met|\*\*missed\*\*) \|$", printed, re.MULTILINE)) == 6
