import re

import pytest
from hosts.cluster import why_not

from benchmarks import fusion


def test_a_quick_run_has_a_row_for_every_method(capsys, tmp_path):
    if reason := why_not():
        pytest.skip(f"cannot make hosts: {reason}")
    fusion.main(["--quick", "--dir", str(tmp_path)])
    rows = re.findall(r"MB \| ([^|]+) \|( [1-9][\d.]* \S*s \|){5}", capsys.readouterr().out)
    assert [label for label, _ in rows] == list(fusion.LABELS.values())
