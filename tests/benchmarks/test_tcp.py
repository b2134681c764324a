import re

from benchmarks import tcp


def test_a_quick_run_measures_every_target(capsys):
    tcp.main(["--quick"])
    assert len(re.findall(r"\| (met|\*\*missed\*\*) \|$", capsys.readouterr().out, re.M)) == 2
