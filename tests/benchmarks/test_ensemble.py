import re

import pytest

from benchmarks import ensemble


@pytest.mark.full
def test_a_quick_run_has_its_target(capsys):
    ensemble.main(["--quick"])
    assert len(re.findall(r"\| (met|\*\*missed\*\*) \|$", capsys.readouterr().out, re.M)) == 1
