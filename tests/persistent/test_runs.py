"""Runs on a persistent service, with the test in the launcher's place."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from stage.conftest import _connect
from stage.harness import PATIENCE, Workflow, abort, until
from stage.plans import is_held_back, offered, put_half, put_steps, stream, value

import hetstage as hs
from hetstage import _engine
from hetstage.service.control import Control, ReaderPlan, TaskPlan, VariablePlan, WriterPlan


class Run(Workflow):
    """Its folder is the address of its tasks."""

    def __init__(self, service, name, cleanup, tasks, variables, **resumed):
        folder = service.path.with_name(name)
        folder.mkdir(exist_ok=True)
        _engine.link(bytes(folder), bytes(service.path), name)
        self.service, self.address = self, str(folder)
        self.control = Control(self.address)
        cleanup.callback(self.control.close)
        self._ranks = {task.name: task.ranks for task in tasks}
        self._cleanup = cleanup
        self.control.declare(tasks, variables, **resumed)

    def _connect(self, *arguments):
        stage = _connect(*arguments)
        self._cleanup.callback(abort, stage)
        return stage


@pytest.fixture
def run(service, cleanup):
    def run(name, tasks, *variables, **resumed):
        plans = [TaskPlan(task) if isinstance(task, str) else task for task in tasks]
        return Run(service, name, cleanup, plans, variables, **resumed)

    return run


def test_runs_and_programs_with_the_same_names_do_not_collide(service, run):
    flows = [run(name, ["sim", "ana"], stream(keep_all=True)) for name in ("a", "b")]
    outsider = service.connect()
    for number, flow in enumerate(flows):
        sim = flow.start("sim")
        sim.put("u", value(number))
        sim.put("undeclared", number)
    assert outsider.variables() == ["a:u", "a:undeclared", "b:u", "b:undeclared"]
    with pytest.raises(hs.MissingData, match=r"several runs.*'a:u', 'b:u'"):
        outsider.get("u")
    outsider.put("u", value(7))
    for number, flow in enumerate(flows):
        ana = flow.start("ana")
        assert ana.variables() == ["u", "undeclared"]
        assert (ana.get("u")[0], ana.get("undeclared")) == (number, number)
        assert [task["puts"] for task in flow.status()["tasks"] if task["name"] == "sim"] == [2]
        flow.end("sim")
        flow.end("ana")
        flow.control.close()
    assert service.status()["runs"] == []
    service.crash()
    assert [outsider.get(name)[0] for name in ("a:u", "b:u", "u")] == [0, 1, 7]
    with service.session() as session:
        session.forget("a")
    assert outsider.variables() == ["b:u", "u", "undeclared"]


@pytest.mark.parametrize("order", [("maker", "user"), ("user", "maker")])
def test_an_external_variable_is_another_runs(run, order):
    plans = {
        "maker": (["sim"], VariablePlan("u", [WriterPlan("sim")], queue=1)),
        "user": (["ana"], VariablePlan("u", readers=[ReaderPlan("ana", queue=3)], external=True)),
    }
    flows = {name: run(name, *plans[name]) for name in order}
    sim, ana = flows["maker"].start("sim"), flows["user"].start("ana")
    assert [is_held_back(sim, step) for step in range(4)] == [False, False, False, True]
    flows["maker"].end("sim")
    flows["maker"].control.close()
    assert [ana.get("u", step)[0] for step in ana.steps("u")] == [0, 1, 2]
    assert flows["user"].held("u") == 1


def test_a_run_goes_on_through_a_crash(service, run):
    readers = [ReaderPlan("one", queue=3, share="ana"), ReaderPlan("two", queue=3, share="ana")]
    flow = run(
        "a", [TaskPlan("sim", 2), "one", "two"], VariablePlan("u", [WriterPlan("sim")], readers)
    )
    ranks = flow.start("sim")
    one, two = (flow.start(name).steps("u", timeout=20) for name in ("one", "two"))
    for step, half in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]:
        put_half(ranks[half], step, half)
    assert (next(one), next(two)) == (0, 1)
    service.crash()
    put_half(ranks[1], 2, 1)
    assert next(one) == 2
    assert flow.held("u") == 2
    flow.end("sim", 0)
    service.crash()
    flow.end("sim", 1)
    assert list(two) == list(one) == []
    assert flow.held("u") == 0


@pytest.mark.parametrize("meanwhile", ["nothing", "crash", "stop"])
def test_a_suspended_run_is_resumed_where_it_was(service, run, meanwhile):
    plans = [["mesh", "sim", "ana"], stream(queue=9), stream("m", "mesh")]
    flow = run("a", *plans)
    put_steps(flow.start("mesh"), [0], "m")
    flow.end("mesh")
    put_steps(flow.start("sim"), range(4))
    steps = flow.start("ana").steps("u")
    assert [next(steps) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(hs.WorkflowError, match="still going on"):
        run("a", *plans, finished=["mesh"])
    flow.end("sim", failure="exited with status 3")
    flow.control.close()
    until(lambda: service.status()["runs"] == [{"name": "a", "suspended": True}])
    if meanwhile != "nothing":
        service.kill() if meanwhile == "crash" else service.stop()
        service.start()
    with pytest.raises(hs.WorkflowError, match="have changed"):
        run("a", *plans[:2], finished=["mesh"])
    flow = run("a", *plans, finished=["mesh"])
    sim, ana = flow.start("sim"), flow.start("ana")
    assert offered(ana.steps("u", timeout=0)) == [2, 3]
    put_steps(sim, range(6))
    assert flow.held("u") == 2
    flow.end("sim")
    assert list(ana.steps("u")) == [4, 5]
    assert_array_equal(ana.get("m"), value(0))
    flow.end("ana")
    flow.control.close()
    with pytest.raises(hs.WorkflowError, match="no longer knows this run"):
        run("a", *plans, finished=[])


def test_names_that_were_only_asked_for_leave_nothing_behind(service):
    stage = service.connect()
    stage.put("u", 1)
    for number in range(300):
        with hs.connect(service.path) as visitor:
            assert visitor.latest(f"typo {number}") is None
    service.crash()
    service.stop()
    assert (service.home.saved / "manifest").read_bytes().count(b"typo") < 100


@pytest.mark.parametrize("done", [{"finished": ["sim"]}, {"finished": [], "iterations": [1, 0]}])
def test_a_job_whose_end_only_the_launcher_knew_of_keeps_its_last_step(service, run, done):
    plans = [[TaskPlan("sim", loop="turns"), "ana"], stream()]
    flow = run("a", *plans)
    flow.start("sim").put("u", value(0), box=np.s_[:4])
    flow.control.close()
    assert next(run("a", *plans, **done).start("ana").steps("u", timeout=0)) == 0


def test_an_outsider_follows_one_run_and_cannot_delete_its_steps_by_mistake(service, run):
    put_steps(run("a", ["sim", "ana"], stream()).start("sim"), range(2))
    stage = service.connect()
    with pytest.raises(hs.MissingData, match="name it 'a:u'"):
        stage.delete("u")
    steps = stage.steps("u")
    assert next(steps) == 0
    run("b", ["sim", "ana"], stream()).start("sim").put("u", value(9), 1)
    service.crash()
    assert_array_equal(stage.get("u", next(steps)), value(1))


@pytest.mark.parametrize("crashes", [False, True])
def test_each_rank_of_an_outside_group_follows_a_run_to_its_end(service, run, crashes):
    ours = run("a", ["sim", "ana"], stream())
    put_steps(ours.start("sim"), range(2))
    ours.end("sim")
    loops = []
    for rank in range(2):
        from_rank_0 = [b"", b"viewer"]  # No address file, and before it the group's name.
        comm = SimpleNamespace(rank=rank, size=2, bcast=lambda _, rest=from_rank_0: rest.pop())
        loops.append(service.connect(comm=comm).steps("u", timeout=PATIENCE))
        assert next(loops[rank]) == 0
    assert list(loops[0]) == [1]
    run("b", ["sim", "ana"], stream()).start("sim").put("u", value(9), 1)
    if crashes:
        service.crash()
    assert list(loops[1]) == [1]


def test_a_kept_step_outlasts_a_crash(service, run):
    flow = run("a", ["sim", "ana"], stream())
    put_steps(flow.start("sim"), [0])
    keeper = flow.outsider()
    keeper._client.keep(name="u", step=0)
    flow.end("ana")
    service.crash()
    assert_array_equal(keeper.get("u"), value(0))
    keeper.close()
    service.kill()
    service.start(silence=1 if len(service.pids) == 1 else 3)
    until(lambda: flow.held("u") == 0)
