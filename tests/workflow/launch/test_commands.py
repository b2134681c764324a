"""The commands beside a plain `run`."""

import json
import stat

import pytest

from hetstage.cli import examples

WORKFLOW = """
params: {n: 2}
tasks:
  sim: {command: touch 'a b', ranks: $n, writes: [u]}
  analysis: {command: touch c, reads: {u: {every: 5}}}
"""


def test_check_and_dry_run_start_nothing(project):
    file = project.write("workflow.yaml", WORKFLOW)
    checked = project.hetstage("check", ".", "--set", "n=3")
    assert (checked.status, checked.out) == (0, "workflow.yaml: ok, 2 tasks, 4 ranks, 1 variable\n")
    dry = project.hetstage("run", "workflow.yaml", "--dry-run")
    assert dry.status == 0
    assert "mpiexec -n 2 touch 'a b'" in dry.out
    assert "variable u: sim -> analysis every=5" in dry.out
    assert list(project.path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("run workflow.yaml --set n=0", "workflow.yaml:3: tasks.sim.ranks is '0'"),
        ("check workflow.yaml --set n", "Write --set NAME=VALUE"),
        ("run missing.yaml", "missing.yaml: No such file or directory"),
        ("run workflow.yaml --run-dir workflow.yaml/x", "Choose a --run-dir"),
        ("run workflow.yaml --fast", "--fast"),
        ("init grey-scott", "Did you mean 'gray-scott'?"),
    ],
)
def test_bad_usage_has_status_2_and_creates_nothing(project, arguments, expected):
    file = project.write("workflow.yaml", WORKFLOW)
    refused = project.hetstage(*arguments.split())
    assert refused.status == 2
    assert expected in refused.err
    assert list(project.path.iterdir()) == [file]


def test_init_copies_a_sound_example_and_overwrites_nothing(project):
    assert "hetstage run gray-scott/workflow.yaml" in project.hetstage("init").out
    assert project.hetstage("check", "gray-scott/workflow.yaml").status == 0
    edited = project.write("gray-scott/workflow.yaml", "edited")
    assert project.hetstage("init", "gray-scott").status == 2
    assert edited.read_text() == "edited"


def test_init_gives_files_to_edit_from_a_read_only_installation(tmp_path, monkeypatch):
    shipped = tmp_path / "installed" / "example"
    (shipped / "__pycache__").mkdir(parents=True)
    (shipped / "workflow.yaml").touch(0o444)
    shipped.chmod(0o555)
    monkeypatch.setattr(examples, "_examples", lambda: {"example": shipped})
    monkeypatch.chdir(tmp_path)
    file = examples.copy_example("example")
    assert list(file.parent.iterdir()) == [file]
    assert file.stat().st_mode & file.parent.stat().st_mode & stat.S_IWUSR


def verdicts(outcome):
    lines = [line for line in outcome.out.splitlines() if not line.startswith(" ")]
    return {line[:12].strip(): line[12:20].strip() for line in lines}


def test_doctor_runs_a_small_workflow(project):
    doctor = project.hetstage("doctor")
    assert doctor.status == 0, doctor.out
    parts = ("vector ISA", "HDF5", "connector", "MPI", "launch")
    assert {verdicts(doctor)[part] for part in parts} == {"ok"}


def test_doctor_names_a_mismatch(project, open_mpi):
    project.env["HETSTAGE_MPIEXEC"] = "mpiexec.openmpi"
    doctor = project.hetstage("doctor")
    assert (doctor.status, verdicts(doctor)["MPI"]) == (1, "WRONG")
    assert "MPI mismatch" in doctor.out


def test_the_schema_describes_keys_for_editors(project):
    schema = json.loads(project.hetstage("schema").out)
    assert schema["required"] == ["tasks"]
    assert "MPI_COMM_WORLD" in schema["$defs"]["Task"]["properties"]["ranks"]["description"]
