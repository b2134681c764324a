import re

import pytest

from benchmarks import policies


@pytest.mark.full
def test_a_quick_run_measures_every_policy_and_target(capsys):
    policies.main(["--quick"])
    printed = capsys.readouterr().out
    assert re.findall(r"^\| `(\w+)` \|(?: [\d.]+ [µm]?s \|){4}", printed, re.MULTILINE) == list(
        policies.POLICIES
    )
    assert len(re.findall(r"\| (met|\*\*missed\*\*) \|$", printed, re.MULTILINE)) == 4


@pytest.mark.parametrize(("policy", "share"), [("rad", 0), ("rasar", 1 / 8)])
def test_replicas_are_counted_against_the_whole_variable(policy, share):
    assert policies.replica_share(policy, (64, 128, 64), pause=0) == pytest.approx(share, abs=0.01)
