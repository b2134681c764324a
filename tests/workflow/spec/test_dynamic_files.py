"""Copies, loops and sources in a workflow file: what they come to, and what is refused."""

import re

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from workflow.conftest import refusal

from hetstage.errors import WorkflowError
from hetstage.workflow.plan.loader import dump
from hetstage.workflow.plan.planner import make_plan
from hetstage.workflow.plan.run_folder import RunFolder

SOUND = """\
params: {n: 3, out: out-$copy-$iteration}
tasks:
  setup:
    command: echo
    writes: seed$copy
  model:
    command: echo $out $$copy
    copies: $n
    reads: [seed$copy, mesh, control]
    writes: [state$copy]
    after: setup
  update:
    command: echo $iteration
    reads: [state$copy, weather]
    writes: [control]
  plot:
    command: echo $copy
    copies: 2
    reads:
      control: {share: true}
  report:
    command: echo
    after: [cycle, plot]
loops:
  cycle:
    tasks: [model, update]
    count: 2
data:
  state$copy: {archive: state$copy.h5}
  state1: {queue: 9}
  mesh: {source: mesh.npy}
  weather: {external: true}
"""


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    np.save(tmp_path / "mesh.npy", np.arange(3))


@pytest.fixture
def plan_of(load, tmp_path):
    return lambda text: make_plan(load(text), RunFolder(tmp_path / "run"))


def test_copies_get_their_own_names_and_values(load):
    workflow = load(SOUND)
    tasks = workflow.tasks
    assert " ".join(tasks) == "setup model.0 model.1 model.2 update plot.0 plot.1 report"
    assert tasks["model.2"].at(7).command == ["echo", "out-2-7", "$copy"]
    assert list(tasks["model.1"].reads) == ["seed1", "mesh", "control"]
    assert list(tasks["setup"].writes) == ["seed0", "seed1", "seed2"]
    assert list(tasks["update"].reads) == ["state0", "state1", "state2", "weather"]
    archives = [workflow.data[f"state{copy}"].archive for copy in range(3)]
    assert [each and each.path for each in archives] == ["state0.h5", None, "state2.h5"]
    assert load(dump(workflow)) == workflow


def test_what_the_servers_and_the_supervisor_are_told(plan_of):
    plan = plan_of(SOUND)
    jobs = {job.name: job for job in plan.jobs}
    assert jobs["model.1"].after == ("setup", "source.mesh")
    assert jobs["update"].follows == ("model.0", "model.1", "model.2")
    archivers = {"archive.state0", "archive.state2"}
    assert set(jobs["report"].after) == {
        *jobs["update"].follows,
        "update",
        "plot.0",
        "plot.1",
        *archivers,
    }
    variables = {variable.name: variable for variable in plan.variables}
    assert [reader.share for reader in variables["control"].readers] == [""] * 3 + ["plot"] * 2
    assert [name for name in variables if variables[name].keep_all] == ["mesh"]
    assert (variables["weather"].external, variables["weather"].writers) == (True, [])


@pytest.mark.parametrize(
    ("old", "new", "line", "expected"),
    [
        ("n: 3", "n: 0", 8, "copies is '0'. It must be a whole number from 1 to 10000"),
        ("n: 3", "n: 1024", 2, "1029 tasks, over the limit of 1024"),
        ("n: 3", "n: 3, copy: 1", 1, "hetstage sets $copy itself"),
        ("copies: $n", "copies: $n\n    rnaks: 2", 9, "unknown key 'rnaks' in tasks.model.0."),
        ("copies: $n", "copies: $n\n    restarts: -1", 9, "greater than or equal to 0"),
        ("  report:", "  plot.1:", 21, "also the name of a copy of 'plot'"),
        ("  report:", "  source.x:", 21, "kept for hetstage's own processes"),
        ("echo $iteration", "echo $copy", 13, "$copy has a value only in a task with `copies`"),
        ("echo $copy", "echo $iteration", 17, "only in a task of one of the `loops`. Add 'plot'"),
        ("[control]", "[control, u$iteration]", 15, "put new steps"),
        ("[state$copy, weather]", "[stat$copy]", 14, "reads 'stat0', but no task writes it"),
        ("weather]", "{weather: {share: true}}]", 14, "has no copies to share 'weather' with"),
        ("after: setup", "after: update", 11, "its turn in the loop 'cycle' is not later"),
        ("[cycle, plot]", "[cycel]", 23, "Did you mean 'cycle'?"),
        ("after: setup", "after: report", 11, "the loop cycle after report after the loop cycle"),
        ("[model, update]", "[model, update, plto]", 26, "Did you mean 'plot'?"),
        ("[model, update]", "[model, update, model]", 26, "already has a turn"),
        ("[model, update]", "[model, update, cycle]", 26, "Loops do not nest"),
        ("count: 2", "count: 0", 27, "greater than or equal to 1"),
        ("count: 2", "cuont: 2", 27, "Did you mean 'count'?"),
        ("{queue: 9}", "{external: true}", 30, "external, but task 'model.1' writes it"),
        ("{external: true}", "{external: true, keep: all}", 32, "set it where the variable is"),
        ("mesh.npy}", "mesh.npy, external: true}", 31, "and has a `source`"),
        ("data:", "staging: {service: mesh.npy/x}\ndata:", 28, "cannot write in"),
    ],
)
def test_a_fault_is_named_once_with_its_line(load, old, new, line, expected):
    assert SOUND.count(old) == 1
    [fault] = refusal(load, SOUND.replace(old, new))
    assert fault.startswith(f"{line}: ")
    assert expected in fault


def test_a_file_with_no_loops_or_copies_may_have_parameters_of_those_names(load):
    text = "params: {copy: a, iteration: b}\ntasks: {t: {command: echo $copy $iteration}}"
    assert load(text).tasks["t"].command == ["echo", "a", "b"]
    assert "only in a task with `copies`" in refusal(load, text.replace("copy: a, ", ""))[0]


def test_copies_cannot_blow_a_file_up(load):
    text = f"tasks: {{t: {{copies: 1000, command: echo {'x' * 20_000}}}}}"
    assert "over 16 MiB" in refusal(load, text)[0]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("in.h5:/grid/x", None),
        ("in.h5:grid/x", None),
        ("in.h5:/a:b", None),
        ("in.h5:/grid/y", "has no dataset '/grid/y'. Did you mean '/grid/x'?"),
        ("in.h5:/grid", "has no dataset '/grid'"),
        ("in.h5", "it lacks a `:/DATASET`. Use one of: /a:b, /grid/x"),
        ("in.h5:/null", "only a type"),
        ("in.h5:/text", "has no fixed size"),
        ("out.h5:/x", "out.h5'. Give its path"),
        ("sim.py:/x", "is empty"),
        ("cut.h5:/x", "cannot be read"),
        ("cut.npy", "Save a whole array"),
        ("empty.npy", "Save a whole array"),
        ("objects.npy", "Save a whole array"),
    ],
)
def test_a_source_is_checked(load, tmp_path, source, expected):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.update({"grid/x": [1.0], "a:b": 2, "text": ["a"], "null": h5py.Empty("f4")})
    (tmp_path / "cut.h5").write_bytes((tmp_path / "in.h5").read_bytes()[:-1])
    (tmp_path / "cut.npy").write_bytes((tmp_path / "mesh.npy").read_bytes()[:-1])
    (tmp_path / "empty.npy").touch()
    np.save(tmp_path / "objects.npy", np.array([{}]))
    text = SOUND.replace("mesh.npy", repr(source))
    if expected:
        [fault] = refusal(load, text)
        assert fault.startswith("31: the source of 'mesh'")
        assert expected in fault
    else:
        assert load(text).data["mesh"].source.path == f"{tmp_path}/{source}"


def test_an_archive_never_replaces_a_source(load, tmp_path):
    text = SOUND.replace("{queue: 9}", f"{{archive: {tmp_path}/mesh.npy}}")
    assert any("its own archive in place of that file" in line for line in refusal(load, text))


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ("x: {ranks: 4}, y: {ranks: 4}", "aabb aabb"),
        ("x: {copies: 2, ranks: 2}, y: {ranks: 4}", "aa bb aabb"),
        ("x: {ranks: 2}, y: {ranks: 2}, z: {ranks: 2}", "aa aa bb"),
        ("x: {ranks: 4}, y: {ranks: 4}, z: {ranks: 4, after: y}", "aabb aabb aabb"),
        ("x: {ranks: 4, after: z}, y: {ranks: 4}, z: {ranks: 4}", "aabb aabb aabb"),
        ("x: {ranks: 4}, y: {ranks: 4}, z: {after: x}", None),
        ("x: {copies: 2, ranks: 3}, y: {}", None),
        ("x: {copies: 2}, y: {}, z: {copies: 2, near: x}", "a b a a b"),
        ("x: {copies: 2}, y: {ranks: 2, near: x}", "a b ab"),
    ],
)
def test_tasks_share_cpus_only_if_they_take_turns(plan_of, tasks, expected):
    tasks = tasks.replace("{", "{command: echo, ")
    text = f"hosts: a:2,b:2\ntasks: {{{tasks}}}\nloops: {{l: {{tasks: [x, y], count: 2}}}}"
    if expected is None:
        with pytest.raises(WorkflowError, match="CPUs, but beside"):
            plan_of(text)
    else:
        slots = plan_of(text).placement.slots.values()
        assert " ".join("".join(slot.host for slot in task) for task in slots) == expected


@settings(max_examples=100)
@given(
    start=st.integers(0, len(SOUND)),
    length=st.integers(0, 12),
    text=st.sampled_from(["", "$copy", "$iteration", "[", "{}", "[]", ": ", "\n", "model", "1"]),
)
def test_a_damaged_file_is_planned_or_refused_with_a_line(plan_of, start, length, text):
    try:
        plan = plan_of(SOUND[:start] + text + SOUND[start + length :])
    except WorkflowError as error:
        assert re.search(r"w\.yaml:\d+: ", str(error))
        assert "\0" not in str(error)
    else:
        assert all("\0" not in "".join(task.at(0).command) for task in plan.tasks.values())
