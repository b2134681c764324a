"""`hetstage exec --coarrays`, the task option, the example and the manual."""

import json
import re
import subprocess
import tempfile

import pytest
from native.toolchain import ROOT, shell, write_examples
from storage.coarrays.programs import mpi_environment

from hetstage.programs.program import base_environment

PAGE = (ROOT / "docs" / "coarrays.md").read_text()
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@pytest.fixture
def sh(tmp_path):
    with tempfile.TemporaryDirectory() as scratch:
        env = mpi_environment(scratch) | AS_ROOT | {"OMPI_MCA_rmaps_base_oversubscribe": "1"}
        env["PATH"] = base_environment()["PATH"]
        yield lambda script, status=0: shell(script, tmp_path, status, **env)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.timeout(300)
def test_the_manual(sh, tmp_path):
    first_part = PAGE.partition("## What the program must do")[0]
    printed = sh(write_examples(first_part, tmp_path))
    assert re.search("it failed.*starting at step 60\n.*the sum is 5050", printed, re.DOTALL)
    printed = sh("hetstage exec --coarrays saved -- cafrun.openmpi -n 2 ./sums")
    assert re.search("starting at step 100\n.*the sum is 5050", printed, re.DOTALL)
    (tmp_path / "workflow.yaml").write_text(re.search("```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    sh("hetstage run workflow.yaml --run-dir run")
    assert "the sum is 5050" in (tmp_path / "run" / "logs" / "sim.log").read_text()


@pytest.mark.full
@pytest.mark.timeout(300)
def test_the_example_is_killed_and_reaches_the_unbroken_result(sh, tmp_path):
    sh("hetstage init coarrays; hetstage run coarrays/workflow.yaml --run-dir run --set images=2")
    run = tmp_path / "run"
    assert "went from step 0 to 100" in (run / "logs" / "unbroken.log").read_text()
    assert "went from step 80 to 100" in (run / "logs" / "killed.log").read_text()
    assert sum("Restart" in warning for warning in summary(run)["warnings"]) == 2
    result = (run / "killed.bin").read_bytes()
    assert len(result) == 120 * 120 * 8
    assert result == (run / "unbroken.bin").read_bytes()


@pytest.mark.timeout(300)
def test_which_jobs_go_on_from_which(sh, cases, tmp_path):
    (tmp_path / "start.sh").write_text(f"exec {cases} adds")
    (tmp_path / "workflow.yaml").write_text(f"""
tasks:
  script: {{command: sh start.sh, ranks: 2, coarrays: true}}
  lasting: {{command: {cases} adds, coarrays: kept, env: {{PCAF_PREFIX: mine}}}}
loops:
  twice: {{tasks: [script, lasting], count: 2}}
""")

    def shown(task):
        return re.findall(r"= ([\d ]+)$", (tmp_path / f"run/logs/{task}.log").read_text(), re.M)

    for lasting in (["1", "2"], ["3", "4"]):
        sh("hetstage run workflow.yaml --run-dir run")
        assert shown("script") == ["1 1", "1 1"]
        assert shown("lasting") == lasting
    assert (tmp_path / "kept" / "mine1.record").exists()


@pytest.mark.full
@pytest.mark.timeout(300)
def test_a_resumed_run_goes_on(sh, cases, tmp_path):
    (tmp_path / "workflow.yaml").write_text(f"""
params: {{crashes: 1}}
staging: {{service: service, memory: 64MiB}}
tasks:
  sim: {{command: {cases} adds $crashes, ranks: 2, coarrays: true}}
""")
    try:
        sh("hetstage run workflow.yaml --run-dir 'a rün'", 1)
        sh("hetstage run --resume 'a rün' --set crashes=0")
    finally:
        sh("hetstage stop service --discard")
    assert "= 2 2" in (tmp_path / "a rün" / "logs" / "sim.log").read_text()


def test_beside_storage_windows(sh, cases):
    command = f"hetstage exec --windows-dir w --coarrays c -- mpiexec.openmpi -n 2 {cases} adds"
    assert re.findall("^= (.*)", sh(f"{command}; {command}"), re.MULTILINE) == ["1 1", "2 2"]


def test_copies_need_folders_of_their_own(sh, cases, tmp_path):
    task = f"tasks:\n  a:\n    command: {cases}\n    copies: 2\n    coarrays: "
    (tmp_path / "shared.yaml").write_text(task + "kept")
    (tmp_path / "own.yaml").write_text(task + "kept/$copy")
    printed = sh("hetstage check own.yaml && hetstage check shared.yaml", 2)
    assert re.search(r"shared.yaml:5: .*each other's coarrays", " ".join(printed.split()))


def test_a_program_without_opencoarrays_is_refused(sh, tmp_path):
    (tmp_path / "single.f90").write_text("integer :: a[*]\na = 1\nend\n")
    subprocess.run(["gfortran", "-fcoarray=single", "single.f90"], cwd=tmp_path, check=True)
    printed = sh("hetstage exec --coarrays kept -- ./a.out", 2)
    assert "does not use OpenCoarrays" in " ".join(printed.split())


def test_the_launcher_of_another_mpi_is_refused(sh, cases, tmp_path):
    """MPICH's tells its ranks their number so, and Open MPI takes each for a job of its own."""
    printed = sh(f"PMI_SIZE=2 hetstage exec --coarrays kept -- {cases} adds", 1)
    assert "2 processes were started, but each is alone" in printed
    assert not (tmp_path / "kept").exists()
