import re

import pytest

from benchmarks import archives


@pytest.mark.full
def test_a_quick_run_measures_every_case(capsys):
    archives.main(["--quick"])
    out = capsys.readouterr().out
    assert len(re.findall(r"time over h5py's \|.*\| (met|\*\*missed\*\*) \|$", out, re.M)) == 2
    assert re.findall(r"^\| (\d) \|", out, re.M) == ["1", "2", "4"]
