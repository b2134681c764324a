import json
import subprocess
import sys

import pytest
from matplotlib.image import imread

SIZE = {"n": 48, "steps": 3, "cycle": 0.02}


@pytest.mark.parametrize(
    "params",
    [
        {"policy": "rasia", "threads": 2, "ranks": 2},
        {"through": "get", "subset": 7, "ranks": 3},  # Two of the three ranks read nothing.
        {"through": "binary", "ranks": 2},
        {"through": "hdf5", "layout": "C"},
    ],
    ids=str,
)
def test_both_readers_check_and_time_every_step(run_example, params):
    folder, _ = run_example("policies", **SIZE, **params)
    laps = [json.loads(path.read_text()) for path in folder.glob("seconds-*.json")]
    assert [len(seconds) for seconds in laps] == [SIZE["steps"]] * 3 * params.get("ranks", 1)
    assert not list(folder.glob("*.data"))


def test_the_second_reader_reuses_the_replica_of_the_first(run_example):
    _, summary = run_example("policies", **SIZE, policy="rasar", subset=24)
    assert summary["stats"]["reorgs"] == SIZE["steps"]


def test_a_subset_beyond_the_domain_is_refused(run_example):
    _, summary = run_example("policies", status=1, **SIZE, subset=49)
    assert "must be from 2 to n" in "\n".join(summary["cause"]["output"])


@pytest.mark.full
@pytest.mark.parametrize("name", ["files", "cycle", "staging", "subset"])
def test_an_experiment_leaves_a_table_and_a_plot(workflows, tmp_path, name):
    command = [sys.executable, workflows / "policies" / "experiments.py", "--only", name]
    command += ["--out", tmp_path, *(f"--{key}={value}" for key, value in SIZE.items())]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    table = (tmp_path / f"{name}.md").read_text()
    assert table in printed
    figures = [line.strip(" |").split(" | ")[-4:] for line in table.splitlines()[2:]]
    assert all(float(cell) > 0 for row in figures[:6] for cell in row)
    assert imread(tmp_path / f"{name}.png").std() > 0.05
