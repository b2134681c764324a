import re

from benchmarks import coarrays


def test_a_quick_run_measures_every_way_and_target(capsys, tmp_path):
    coarrays.main(["--quick", "--folder", str(tmp_path)])
    printed = capsys.readouterr().out
    ways = re.findall(r"^\| ([^|]+) \|(?: [\d.e+-]+ [µm]?s \|){4}", printed, re.MULTILINE)
    assert ways == list(coarrays.WAYS)
    assert len(re.findall(r"\| (met|\*\*missed\*\*) \|$", printed, re.MULTILINE)) == 3
