"""Running benchmarks in turn, and recording them in a copy of the docs."""

import re
import shutil
import sys
from importlib.util import find_spec

import pytest

from benchmarks import __main__ as runner
from benchmarks import harness, scoreboard

PAGE = (runner.ROOT / scoreboard.PAGE).read_text()
README = (runner.ROOT / "README.md").read_text()


@pytest.fixture
def copy(tmp_path):
    (tmp_path / "docs").mkdir()
    for name in scoreboard.PAGE, "README.md":
        shutil.copy(runner.ROOT / name, tmp_path / name)
    return tmp_path


def without(name, page):
    """All but that benchmark's region and rows, and the count of targets."""
    region = rf"(?s:<!-- {name} -->.*<!-- /{name} -->)"
    return re.sub(rf"{region}|^\| \[{name}\].*\n|^\d+ of \d+ targets", "", page, flags=re.M)


def test_every_section_has_its_benchmark_its_heading_and_targets():
    for name in scoreboard.benchmarks(PAGE):
        assert find_spec(f"benchmarks.{name}")
        assert f"\n## {name}\n" in PAGE.lower()
        assert f"\n| [{name}](#{name}) |" in PAGE


def test_the_readme_has_the_pages_figures():
    assert scoreboard.with_headlines(README, PAGE) == README


@pytest.mark.parametrize("name", ["hdf5", "gpu"])
def test_a_recording_replaces_its_own_tables_and_targets_alone(name, capsys):
    harness.print_targets([harness.at_most("first", 2, 1)])
    harness.print_table(["a table"], [[r"\1"]])
    harness.print_targets([harness.at_most("second", 1, 1)])
    output = capsys.readouterr().out
    page = scoreboard.with_results(PAGE, name, output)
    assert without(name, page) == without(name, PAGE)
    assert re.findall(rf"^\| \[{name}\]\(#{name}\) (.*)", page, re.M) == [
        "| first | 2x | at most 1x | **missed** |",
        "| second | 1x | at most 1x | met |",
    ]
    assert f"{name}\n```\n\n| a table |\n| --- |\n| \\1 |\n\n<!-- /{name} -->" in page
    met, missed = page.count("| met |"), page.count("| **missed** |")
    assert f"\n{met} of {met + missed} targets are met" in page
    assert scoreboard.with_results(page, name, output) == page


@pytest.mark.full
def test_a_failure_loses_no_other_result(copy):
    path = copy / scoreboard.PAGE
    path.write_text(before := PAGE + "<!-- absent -->\nold\n<!-- /absent -->\n")
    with pytest.raises(SystemExit, match=r"failed.*: absent\.$"):
        runner.main(["absent", "policies", "--quick", "--record", "--root", str(copy)])
    assert (after := path.read_text()) != before
    assert without("policies", after) == without("policies", before)


@pytest.mark.parametrize(
    ("argv", "complaint"), [(["exchang"], "from: exchange,"), (["--quick", "--record"], "--root")]
)
def test_bad_arguments_are_refused(argv, complaint, capsys):
    with pytest.raises(SystemExit):
        runner.main(argv)
    assert complaint in capsys.readouterr().err


def test_a_benchmark_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(runner, "CLEAN_UP_SECONDS", 0.1)
    status, _ = runner.run([sys.executable, "-c", "import signal; signal.pause()"], 0)
    assert status != 0
