"""Runs on a persistent service, and `--resume`."""

import json
import random
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest

import hetstage as hs
from hetstage.errors import WorkflowError
from hetstage.workflow.launch.journal import JobEntry, Journal, JournalContents
from hetstage.workflow.plan.run_folder import RunFolder
from hetstage.workflow.plan.supervisor import Attempt, Failure

WORKFLOW = """
params: {gain: 2, count: 3}
staging: {service: service, memory: 64MiB}
tasks:
  setup: {command: echo once}
  a: {command: python a.py $gain, reads: {y: {window: 1}}, writes: x, after: setup}
  b: {command: python b.py, reads: x, writes: y}
loops:
  turns: {tasks: [a, b], count: $count}
data:
  y: {archive: y.h5}
"""

SAMPLE = Path(__file__).with_name("progress-1.jsonl")


@pytest.fixture
def lasting(project):
    """Its second `b` waits for the file "go", and fails if there is a file "fail"."""
    project.programs(
        a="""
        y = stage.get("y", iteration - 1) if iteration else 1
        stage.put("x", y * int(sys.argv[1]), iteration)
        print(y)
        """,
        b="""
        for step in stage.steps("x"):
            if iteration == 1:
                mark("waiting")
                until("go")
                assert not os.path.exists("fail")
            stage.put("y", stage.get("x", step) + 1, step)
        """,
    )
    project.is_distributed = True  # The service outlives the runs.
    yield project
    project.hetstage("stop", "service", "--discard")
    project.until(lambda: not project.processes())


def archived(run):
    with h5py.File(run.folder / "y.h5") as archive:
        return {int(step): int(dataset[()]) for step, dataset in archive["y"].items()}


def refused(project, *arguments):
    outcome = project.hetstage("run", *arguments)
    assert outcome.status == 2, outcome.out + outcome.err
    return outcome.err


def test_a_failed_run_goes_on_with_what_has_been_mended(lasting):
    lasting.write("go", "")
    fail = lasting.write("fail", "")
    failed = lasting.run(WORKFLOW, "--set", "gain=10", status=1)
    assert "hetstage run --resume run\n" in failed.err
    fail.unlink()

    changed = refused(lasting, "--resume", "run", "--set", "count=4")
    assert "structure has changed:\n  task 'a' differs in: count\n" in changed

    run = lasting.hetstage("run", "--resume", "run")
    assert run.status == 0, run.out + run.err
    assert "Skipping 2 iterations of a, done before" in run.out
    assert (run.log("setup"), run.lines("a")) == ("once\n", ["1", "11", "111"])
    assert "AssertionError" in run.log("b")
    assert run.jobs("b") == [(0, 0, "done"), (1, 0, "failed"), (1, 1, "done"), (2, 0, "done")]
    assert archived(run) == {0: 11, 1: 111, 2: 1111}
    assert (run.folder / "trace.csv").read_text().count(",put,x,") == 3

    again = lasting.hetstage("run", "--resume", "run")
    assert (again.status, again.lines("a")) == (0, ["1", "11", "111"])
    assert "nothing to resume" in again.err
    (run.folder / "summary.json").unlink()  # As if the launcher had died at the very end.
    assert lasting.hetstage("run", "--resume", "run").status == 0
    assert set(run.states.values()) == {"done"}


@pytest.mark.parametrize(
    ("number", "reboots"),
    [
        (signal.SIGKILL, False),
        pytest.param(signal.SIGINT, False, marks=pytest.mark.full),
        pytest.param(signal.SIGKILL, True, marks=pytest.mark.full),
    ],
)
def test_a_run_outlives_its_launcher(lasting, number, reboots):
    process = lasting.launch(WORKFLOW)
    lasting.marked("waiting")
    assert "another run is using" in refused(lasting, "--resume", "run")
    process.send_signal(number)
    lasting.finish(process)
    if reboots:
        assert lasting.hetstage("stop", "service").status == 0
    lasting.write("go", "")
    run = lasting.hetstage("run", "workflow.yaml", "--resume", "run", "--set", "gain=3")
    assert run.status == 0, run.out + run.err
    assert "the parameter gain was '2', and is now '3'" in run.err
    assert archived(run) == {0: 3, 1: 7, 2: 22}
    assert run.jobs("b")[1:3] == [(1, 0, "stopped"), (1, 1, "done")]


@pytest.mark.full
def test_a_service_that_has_lost_the_run_says_so(lasting):
    lasting.write("go", "")
    lasting.write("fail", "")
    failed = lasting.run(WORKFLOW, status=1)
    before = failed.summary
    lasting.hetstage("stop", "service", "--discard")
    shutil.rmtree(lasting.path / "service")
    assert "has lost data since this run began" in refused(lasting, "--resume", "run")
    assert failed.summary == before


@pytest.mark.full
def test_a_new_run_in_the_folder_says_how_to_free_an_unfinished_one(lasting):
    workflow = "staging: {service: service, memory: 64MiB}\ntasks: {a: {command: %s}}"
    lasting.run(workflow % "'false'", status=1)
    command = lasting.run(workflow % "echo").err.partition("until: hetstage ")[2]
    assert lasting.hetstage(*shlex.split(command)).status == 0


def test_one_workflow_reads_what_another_has_left(lasting):
    lasting.programs(
        write="stage.put('u', [1, 2, 3])", read="stage.put('sum', stage.get('u').sum())"
    )
    lasting.run("""
        staging: {service: service, memory: 64MiB}
        tasks: {write: {command: python write.py, writes: u}}
        data: {u: {keep: all}}
        """)
    lasting.run("""
        staging: {service: service}
        tasks: {read: {command: python read.py, reads: u, writes: sum}}
        data: {u: {external: true}}
        """)
    with hs.connect(lasting.path / "service") as stage:
        assert stage.get("sum", timeout=10) == 6


def test_what_cannot_be_resumed_is_refused_and_left_alone(project):
    run = project.run("tasks: {a: {command: 'false'}}", status=1)
    before = run.summary
    assert "Set `staging.service`" in refused(project, "--resume", "run")
    assert "it is no run's folder" in refused(project, "--resume", "nowhere")
    assert (run.summary, (project.path / "nowhere").exists()) == (before, False)


def test_a_journal_of_format_1_is_read_wherever_a_crash_has_cut_it(tmp_path):
    folder, content = RunFolder(tmp_path), SAMPLE.read_bytes()
    ends = [at + 1 for at, byte in enumerate(content) if byte == ord("\n")]
    added = Attempt(9, 0, 1.0, "failed", 2.0, Failure("crashed", 0))
    for size in range(ends[1], len(content) + 1, 37):
        folder.progress.write_bytes(content[:size])
        past = JournalContents(folder)
        whole = [json.loads(line) for line in content[:size].split(b"\n")[2:-1]]
        done = [x for x in whole if x.get("task") == "a" and x["job"]["state"] == "done"]
        assert sum(job.state == "done" for job in past.attempts("a")) == len(done)
        Journal(folder.progress, past.size_bytes).append(JobEntry(task="a", job=added))
        assert JournalContents(folder).attempts("a") == [*past.attempts("a"), added]
    folder.progress.write_bytes(content)
    first, second = JournalContents(folder).attempts("b")
    assert (first.state, second.failure) == ("done", Failure("exited with status 3", 0))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"hetstage_progress": 1', '"hetstage_progress": 2', "has format 2"),
        ('"overrides"', '"overr\0des"', r"progress.jsonl:2: this line is damaged"),
    ],
)
def test_a_journal_that_is_not_understood_is_named(tmp_path, old, new, expected):
    folder = RunFolder(tmp_path)
    folder.progress.write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(WorkflowError, match=expected):
        JournalContents(folder)


@pytest.mark.full
@pytest.mark.timeout(600)
def test_killing_the_launcher_at_random_moments_changes_no_result(lasting):
    lasting.write("go", "")
    journal, chance = lasting.path / "run" / "progress.jsonl", random.Random(5)
    process = lasting.launch(WORKFLOW, "--set", "count=6")
    size = 0

    def has_moved():
        lines = journal.read_bytes()[size:].count(b"\n") if journal.exists() else 0
        return lines > 2 or process.poll() is not None

    while True:
        lasting.until(has_moved)
        with suppress(subprocess.TimeoutExpired):
            process.wait(chance.uniform(0, 1))
        process.kill()
        run = lasting.finish(process)
        if run.status != -signal.SIGKILL:
            break
        size = journal.stat().st_size
        process = lasting.start("run", "--resume", "run")
    assert run.status == 0, run.out + run.err
    assert len(run.summary["resumed"]) > 3
    assert archived(run) == {step: 2 ** (step + 2) - 1 for step in range(6)}


@pytest.mark.full
def test_a_changed_source_is_refused(lasting):
    workflow = """
        staging: {service: service, memory: 64MiB}
        tasks: {a: {command: 'false', reads: mesh}}
        data: {mesh: {source: %s.npy}}
        """
    for name in "ab":
        np.save(lasting.path / f"{name}.npy", [ord(name)])
    lasting.run(workflow % "a", status=1)
    lasting.write("workflow.yaml", workflow % "b")
    assert "source" in refused(lasting, "--resume", "run")
