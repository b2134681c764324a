import re

import pytest

from benchmarks import reduction


@pytest.mark.parametrize(
    ("options", "targets"), [(["--threads-only"], 2), pytest.param([], 4, marks=pytest.mark.full)]
)
def test_a_quick_run_checks_the_sums_and_prints_the_targets(capsys, options, targets):
    reduction.main(["--quick", *options])
    printed = capsys.readouterr().out
    assert len(re.findall(r"\| (met|\*\*missed\*\*) \|$", printed, re.MULTILINE)) == targets
