"""Which hosts ranks and servers get, and what is refused. Nothing is started."""

import itertools
from collections import Counter

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hetstage.errors import WorkflowError
from hetstage.workflow.plan.allocation import find_allocation
from hetstage.workflow.plan.loader import WorkflowFile, dump
from hetstage.workflow.plan.movers import mover_count
from hetstage.workflow.plan.placement import place
from hetstage.workflow.spec import hostlist, schema
from hetstage.workflow.spec.diagnostics import DiagnosticError
from hetstage.workflow.spec.task_order import TaskOrder


@pytest.fixture(autouse=True)
def outside_slurm(monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)


def workflow_of(hosts, tasks, staging="{}"):
    tree = yaml.safe_load(f"{{tasks: {{{tasks}}}, staging: {staging}}}")
    for task in tree["tasks"].values():
        task["command"] = ["true"]
    return schema.validate(tree | {"hosts": hosts})


def placed(*arguments):
    workflow = workflow_of(*arguments)
    return place(workflow, find_allocation(workflow))


@pytest.mark.parametrize(
    ("hosts", "ranks", "staging", "movers"),
    [
        ("a:64", 32, "{servers: 2}", 1),
        ("n[1-2]:64", 6, "{}", 3),
        ("n[1-2]:6", 12, "{}", 3),
        ("n[1-2]:64", 128, "{}", 8),
        ("n[1-2]:64", 128, "{servers: 2}", 4),
        ("n[1-2]:64", 2, "{movers: 5}", 5),
    ],
)
def test_movers_go_by_ranks_and_cores(hosts, ranks, staging, movers):
    nodes = len(hostlist.expand([hosts], with_counts=True))
    task = f"t: {{ranks: {ranks}, nodes: {nodes}}}"
    workflow = workflow_of(hosts, task, staging)
    assert mover_count(workflow.staging, placed(hosts, task, staging)) == movers


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a,b c", "a b c"),
        ("n[08-10,3],login", "n08 n09 n10 n3 login"),
        ("r[1-2]n[1-2].ib", "r1n1.ib r1n2.ib r2n1.ib r2n2.ib"),
        ("n[9-10]:64:4", "n9:64:4 n10:64:4"),
    ],
)
def test_host_lists(text, names):
    assert hostlist.expand([text], with_counts=True) == names.split()


@pytest.mark.parametrize(
    "text",
    ["", "a,a", "-oProxyCommand", "a;b", "n[2-1]", "n[1-", "n[1-999999999999]", "a:0", "a:x"],
)
def test_bad_host_lists(text, tmp_path):
    with pytest.raises(WorkflowError, match=r"^--hosts: "):
        WorkflowFile(tmp_path, text)


@pytest.mark.parametrize(
    ("hosts", "tasks", "expected"),
    [
        ("a:4,b:4", "x: {ranks: 4}, y: {ranks: 4}", "aaaa bbbb"),
        ("a:4,b:4", "x: {ranks: 5}, y: {ranks: 3}", "aaabb abb"),
        ("a:4,b:4", "x: {ranks: 4}, y: {ranks: 4, near: x}", "aabb aabb"),
        ("a:4,b:4", "x: {ranks: 1, near: y}, y: {ranks: 2}", "a aa"),
        ("a:4,b:4", "x: {ranks: 4}, y: {ranks: 2, hosts: [a]}", "bbbb aa"),
        ("a:4,b:4", "x: {ranks: 2, nodes: 2}, y: {ranks: 2, threads: 3}", "ab ab"),
        ("a:4,b:4", "x: {ranks: 8}, y: {ranks: 8, after: x}", "aaaabbbb aaaabbbb"),
        ("a:4,b:4:2", "x: {ranks: 4}, y: {ranks: 2, gpus: 1}", "aaaa bb"),
        ("a,b,c,d", "x: {ranks: 6}, y: {ranks: 2}", "aabbcc dd"),
        (None, "x: {ranks: 3, hosts: [a, b]}, y: {}", "aab b"),
    ],
)
def test_seats(hosts, tasks, expected):
    slots = placed(hosts, tasks).slots.values()
    assert " ".join("".join(slot.host for slot in task) for task in slots) == expected


@pytest.mark.parametrize(
    ("staging", "servers", "stores"),
    [
        ("{}", "ab", [0, 1]),
        ("{servers: 2}", "aabb", [0, 1, 2, 3]),
        ("{nodes: 1, servers: 2}", "abdd", [2, 3]),
        ("{hosts: a}", "abc", [0]),
    ],
)
def test_servers(staging, servers, stores):
    placement = placed("a:1,b:1,c:1,d:1", "x: {ranks: 2}", staging)
    assert ("".join(placement.servers), placement.stores) == (servers, stores)


SOUND = """\
hosts: n[1-3]:4:1
staging:
  topology: {"n[1-2]": left}
  silence: 1min
tasks:
  sim:
    command: echo
    ranks: 8
  analysis:
    command: echo
    ranks: 2
    threads: 2
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("ranks: 8", "ranks: 9", "8: task 'sim' needs 9 x 1 CPUs, but beside 'analysis', n1 has 0"),
        ("threads: 2", "threads: 5", "11: task 'analysis' needs 2 x 5 CPUs"),
        ("threads: 2", "gpus: 2", "12: task 'analysis' needs 2 x 1 CPUs and 2 GPUs"),
        ("ranks: 8", "ranks: 8\n    nodes: 4", "9: task 'sim' wants 4 nodes, and can have 3"),
        ("threads: 2", "nodes: 3", "12: task 'analysis' has 3 hosts for 2 ranks"),
        ("threads: 2", "hosts: m1", "12: 'm1' is not one of the run's hosts"),
        ("threads: 2", "hosts: n1:2", "12: tasks.analysis.hosts: 'n1:2' has a count"),
        ("threads: 2", "near: sin", "12: task 'analysis' is near 'sin', which is no task. Did"),
        ("threads: 2", "near: analysis", "12: `near` forms a cycle"),
        ("threads: 2", "hosts: n1\n    near: sim", "13: task 'analysis' has both `hosts` and"),
        ("silence: 1min", "nodes: 3", "4: staging wants 3 of the 3 hosts"),
        ("silence: 1min", "nodes: 1", "8: task 'sim' needs 8 x 1 CPUs"),
        ("silence: 1min", "silence: 0.5", "4: staging.silence is"),
        ("left}", "left, n2: right}", "3: staging.topology: 'n2' is listed twice"),
        ("hosts: n[1-3]:4:1", "launcher: srun", "1: srun needs a Slurm allocation"),
    ],
)
def test_refusals_name_their_line(tmp_path, old, new, expected):
    (file := tmp_path / "w.yaml").write_text(SOUND.replace(old, new))
    with pytest.raises(WorkflowError) as caught:
        WorkflowFile(file).resolve({}, tmp_path)
    assert f"w.yaml:{expected}" in str(caught.value)


def test_the_resolved_workflow_keeps_the_hosts_of_the_command_line(tmp_path):
    (file := tmp_path / "w.yaml").write_text(SOUND)
    workflow = WorkflowFile(file, "m[1-2]").resolve({}, tmp_path)
    assert (workflow.hosts, workflow.staging.topology["n2"]) == (["m1", "m2"], "left")
    file.write_text(dump(workflow))
    assert WorkflowFile(file).resolve({}, tmp_path) == workflow


@st.composite
def task_sets(draw):
    tasks = {}
    for name in "wxyz"[: draw(st.integers(1, 4))]:
        earlier = st.sampled_from(list(tasks)) if tasks else st.nothing()
        ranks = draw(st.integers(1, 6))
        options = {
            "threads": st.integers(1, 3),
            "gpus": st.integers(0, 1),
            "nodes": st.integers(1, ranks),
        } | ({"near": earlier, "after": earlier} if tasks else {})
        tasks[name] = draw(st.fixed_dictionaries({}, optional=options)) | {"ranks": ranks}
    return ", ".join(f"{name}: {task}" for name, task in tasks.items())


@settings(max_examples=200)
@given(task_sets())
def test_tasks_that_may_run_together_never_share_a_cpu_or_gpu(tasks):
    workflow = workflow_of("a:8:4,b:8:2,c:5", tasks)
    try:
        slots = place(workflow, find_allocation(workflow)).slots
    except DiagnosticError:
        return
    for name, task in workflow.tasks.items():
        hosts = {slot.host for slot in slots[name]}
        assert [len(slot.gpus) for slot in slots[name]] == [task.gpus] * task.ranks
        assert len(hosts) == (task.nodes or len(hosts))
        assert hosts <= {slot.host for slot in slots[task.near or name]}
    order = TaskOrder(workflow)
    for size in range(1, 5):
        for group in itertools.combinations(slots, size):
            if not any(itertools.starmap(order.precedes, itertools.permutations(group, 2))):
                taken = [(slot, workflow.tasks[n].cpus) for n in group for slot in slots[n]]
                cpus = Counter(slot.host for slot, count in taken for _ in range(count))
                gpus = Counter((slot.host, gpu) for slot, _ in taken for gpu in slot.gpus)
                assert cpus <= Counter(a=8, b=8, c=5)
                assert set(gpus.values()) <= {1}
