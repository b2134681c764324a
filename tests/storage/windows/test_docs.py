"""The manual, the examples and the benchmark run."""

import json
import subprocess
import sys

import numpy as np
import pytest
from manual import ROOT, listings, page
from storage.windows import mpis

from benchmarks import windows as benchmark
from hetstage.programs.program import base_environment
from hetstage.storage._windows_trial import try_a_window

pytestmark = pytest.mark.timeout(400)

PAGE = page("windows")


def example(language):
    return listings(PAGE, language)[0]


def test_the_c_example_counts_its_runs(tmp_path):
    (tmp_path / "count.c").write_text(example("c"))
    script = example("sh") + example("sh").splitlines()[-1]
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=base_environment(), check=True)
    assert [np.fromfile(tmp_path / f"runs.{rank}", "i8").tolist() for rank in (0, 1)] == [[2], [2]]


def test_the_python_example_runs(tmp_path):
    mpis.find("mpich").run(2, [sys.executable, "-c", example("python")], tmp_path, options=())
    assert np.fromfile(tmp_path / "field.bin").tolist() == [0] * 1024 + [1] * 1024


def test_the_doctor_tries_a_window():
    assert try_a_window().endswith("MPICH")


def run_workflow(path, folder, *params):
    command = [sys.executable, "-m", "hetstage", "run", path, "--run-dir", folder]
    command += [f"--set={param}" for param in params]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    tasks = json.loads((folder / "summary.json").read_text())["tasks"]
    return {name: task["last_line"] for name, task in tasks.items()}


def test_the_hash_table_outlives_its_jobs(tmp_path):
    said = run_workflow(ROOT / "workflows/hash-table", tmp_path, "bases=2000")
    assert "both jobs' counts are right" in said["check"]


def test_the_particles_go_on_from_the_last_whole_checkpoint(tmp_path):
    said = run_workflow(ROOT / "workflows/particles", tmp_path, "particles=300")
    assert "steps 31 to 60 ended where an unbroken run does" in said["push"]


def test_a_task_has_a_folder_for_its_windows(tmp_path):
    (tmp_path / "work").mkdir()
    program = "from mpi4py import MPI; memoryview(MPI.Win.Allocate(2).tomemory())[:] = b'hi'"
    task = {"command": ["python", "-c", program], "cwd": "work", "windows_dir": "kept"}
    (tmp_path / "flow.yaml").write_text(json.dumps({"tasks": {"a": task}}))
    run_workflow(tmp_path / "flow.yaml", tmp_path / "run")
    assert (tmp_path / "work/kept/window-0.rank-0").read_bytes() == b"hi"


def test_the_benchmark_checks_its_data(capsys, tmp_path):
    benchmark.main(["--quick", "--folder", str(tmp_path)])
    assert "| MPICH | Hash table update |" in capsys.readouterr().out
