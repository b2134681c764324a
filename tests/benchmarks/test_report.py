"""The benchmarks of the trace and the report, at tiny sizes."""

import pytest

from benchmarks import report, tracing


@pytest.mark.parametrize(("benchmark", "targets"), [(tracing, 2), (report, 2)])
def test_it_prints_its_targets(benchmark, targets, capsys):
    benchmark.main(["--quick"])
    assert capsys.readouterr().out.count("| at most ") == targets
