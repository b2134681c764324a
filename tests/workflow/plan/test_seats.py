"""Ensembles with `at_once`: what is placed and planned for them, and what is refused."""

import numpy as np
import pytest
from workflow.conftest import refusal

from hetstage.workflow.plan.loader import WorkflowFile, dump
from hetstage.workflow.plan.planner import make_plan
from hetstage.workflow.plan.run_folder import RunFolder


@pytest.fixture
def plan_of(load, tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    return lambda text: make_plan(load(text), RunFolder(tmp_path / "run"))


def test_only_the_seats_take_gpus_and_a_task_after_one_copy_takes_none_of_them(plan_of):
    placement = plan_of("""
        hosts: n[1-2]:4:2
        tasks:
          sim: {command: echo, copies: 50, at_once: 3, gpus: 1}
          early: {command: echo, after: sim.0, gpus: 1}
          late: {command: echo, after: [sim, early], ranks: 4, gpus: 1}
        """).placement
    taken = [placement.slots_of("sim.49", seat)[0] for seat in range(3)]
    assert len({*taken, *placement.slots["early"]}) == 4
    assert len(placement.slots) == 5


def test_each_copys_archiver_and_source_start_with_the_ensemble(plan_of, tmp_path):
    np.save(tmp_path / "in.npy", [1])
    jobs = plan_of("""
        tasks: {sim: {command: echo, copies: 4, at_once: 2, reads: in$copy, writes: out$copy}}
        data: {in$copy: {source: in.npy}, out$copy: {archive: out.h5}}
        """).jobs
    assert {job.name: job.starts_with for job in jobs if job.starts_with} == {
        "source.in2": "sim.0",
        "source.in3": "sim.1",
        **{f"archive.out{n}": f"sim.{n}" for n in range(4)},
    }


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("at_once: 2", "`at_once`, which is for ensembles"),
        ("max_failures: 2", "`max_failures`, which is for ensembles"),
        ("copies: 3, at_once: 0", "at_once"),
        ("copies: 3, at_once: 2, ranks: 1$copy", "differ in `ranks`"),
        ("copies: 3, max_failures: $copy", "differ in `max_failures`"),
        ("copies: 3, at_once: 2}}\nloops: {l: {tasks: a.1, count: 2", "Write 'a'"),
        ("copies: 9, at_once: 5}}\nhosts: n:4\nx-: {a: {", "fewer copies `at_once`"),
    ],
)
def test_what_is_refused(load, keys, expected):
    [line] = refusal(load, f"tasks: {{a: {{command: echo, {keys}}}}}")
    assert expected in line


def test_the_resolved_file_of_a_large_ensemble_loads_to_the_same(load, tmp_path):
    workflow = load(
        "tasks: {a: {command: [echo, $copy, $x], copies: 1025, at_once: 2, writes: u$copy}}",
        x="$ \N{SNAKE} \N{LINE SEPARATOR} \udcff " + "x" * 1024,
    )
    folder = RunFolder(tmp_path)
    folder.resolved.write_text(dump(workflow), encoding="utf-8")
    assert WorkflowFile(folder.resolved).resolve({}, tmp_path / "run") == workflow
    assert folder.settings()["tasks"]["a.7"]["command"] == workflow.tasks["a.7"].command
