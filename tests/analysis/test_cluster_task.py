"""Tasks with `dask: true`."""

from textwrap import dedent

import pytest
from workflow.conftest import mpi, open_mpi, project, quick_under  # noqa: F401

# ruff: noqa: F811 - fixtures are imported

#: Without the task's cluster, Client() would start one of its own, open on every interface.
CLIENT = """
import dask, distributed
assert dask.config.get("scheduler-address")
client = distributed.Client()
"""
SIM = """
for step in range(6):
    stage.put("u", np.full((4, 8), step), step, box=np.s_[4 * rank : 4 * rank + 4], shape=(8, 8))
"""


@pytest.fixture(autouse=True)
def dask_scratch(project):
    project.env["DASK_TEMPORARY_DIRECTORY"] = str(project.path)


@quick_under("MPICH")
def test_the_ranks_are_a_cluster_on_loopback(project, mpi):
    project.write("tools.py", "def double(x):\n    return 2 * x\n")
    project.programs(
        sim=SIM,
        analysis=CLIENT
        + dedent("""
        import dask_mpi, gc, socket, tools

        def listening():  # Python's sockets, and so not those of the MPI library.
            sockets = [s for s in gc.get_objects() if type(s) is socket.socket and s.fileno() >= 0]
            accepts = socket.SOL_SOCKET, socket.SO_ACCEPTCONN
            return [s.getsockname()[0] for s in sockets if s.getsockopt(*accepts)]

        dask_mpi.initialize()
        assert sys.argv[1:] == ["-m", "a b"] and list(client.nthreads().values()) == [2, 2]
        everywhere = [client.run_on_scheduler(listening), *client.run(listening).values()]
        assert everywhere == [["127.0.0.1"] * 2] * 3, everywhere
        assert client.dashboard_link.startswith("http://127.0.0.1:")
        history = stage.to_dask("u", stage.steps("u"))
        assert history.mean((1, 2)).compute().tolist() == list(range(6))
        for step in range(0, 6, 2):
            stage.store("v", history[step].map_blocks(tools.double), step)
        """),
        check="""
        seen = {step: stage.get("v", step).mean() for step in stage.steps("v")}
        assert seen == {0: 0, 2: 4, 4: 8}
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, ranks: 2, writes: [u]}
          analysis:
            {command: python analysis.py -m "a b", dask: true, ranks: 4, threads: 2,
             reads: [u], writes: [v]}
          check: {command: python check.py, reads: [v]}
        data: {u: {queue: 1}, v: {queue: 1}}
        """)
    assert run.log("analysis") == ""
    assert run.summary["warnings"] == []


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("command: python -c pass, ranks: 2", "Set it to 3 or more"),
        ("command: sleep 1, ranks: 3", "needs a Python program"),
    ],
)
def test_what_cannot_be_a_cluster_is_refused(project, task, cause):
    run = project.run(f"tasks:\n  analysis: {{dask: true, {task}}}", status=2)
    assert "workflow.yaml:2" in run.err and cause in " ".join(run.err.split())


@pytest.mark.full
@pytest.mark.parametrize(
    ("ending", "status", "shown"),
    [
        ("client.submit(lambda: {}['lost']).result()", 1, "KeyError"),
        ("client.submit(os._exit, 3).result()", 1, "rank 2"),
        ("client.shutdown()", 0, ""),
        ("client.close(); sys.exit()", 0, ""),
    ],
)
def test_the_cluster_ends_with_its_program(project, ending, status, shown):
    project.programs(analysis=CLIENT + ending)
    run = project.run(
        "tasks: {analysis: {command: python -m analysis, dask: true, ranks: 3}}", status=status
    )
    assert shown in run.err
    assert status or "Traceback" not in run.log("analysis")


@pytest.mark.full
def test_a_window_moves_on_with_lazy_reads(project):
    project.programs(
        sim=SIM,
        analysis="""
        arrays = [stage.to_dask("u", step) for step in range(6)]
        assert [array.mean().compute() for array in arrays] == list(range(6))
        assert stage.to_dask("u").shape == (2, 8, 8)
        del arrays
        import gc; gc.collect()
        assert stage.variable("u").steps == [4, 5]
        """,
    )
    project.run("""
        tasks:
          sim: {command: python sim.py, ranks: 2, writes: [u]}
          analysis: {command: python analysis.py, reads: {u: {window: 2, queue: 1}}}
        """)
