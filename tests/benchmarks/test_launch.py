import re

import pytest

from benchmarks import launch


@pytest.mark.full
def test_a_quick_run_measures_every_target(capsys):
    launch.main(["--quick"])
    assert len(re.findall(r"\| (met|\*\*missed\*\*) \|$", capsys.readouterr().out, re.M)) == 4
