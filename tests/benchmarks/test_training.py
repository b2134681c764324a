import re

import pytest
from conda import fetched

from benchmarks import training


@pytest.mark.full
def test_a_quick_run_has_its_targets(capsys):
    fetched("redis", "redis-server")
    training.main(["--quick"])
    assert len(re.findall(r"\| (met|\*\*missed\*\*) \|$", capsys.readouterr().out, re.M)) == 3
