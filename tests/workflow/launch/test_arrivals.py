"""`arrivals` and `keep: N` in real runs."""

import re
import shlex
import subprocess

import pytest
from manual import listings, page

import hetstage as hs

pytestmark = pytest.mark.full


def test_the_manuals_model_answers_its_solvers(project):
    manual = page("ensembles")
    for text in (listings(manual, language)[-1] for language in ("c", "python", "yaml")):
        project.write(re.search(r"\w+\.\w+", text)[0], text)
    flags = shlex.split(project.hetstage("config", "--cflags", "--libs").out)
    subprocess.run(["cc", "solver.c", "-o", "solver", *flags], cwd=project.path, check=True)
    run = project.run((project.path / "workflow.yaml").read_text())
    assert [run.lines(f"solver.{n}") for n in range(4)] == [
        [f"1024 2048 {1024 * n}"] for n in range(4)
    ]
    assert run.summary["warnings"] == []
    assert "request3" in hs.load_run(run.folder).report().read_text()


def test_collective_ranks_reduce_the_same_step_and_hear_of_a_hole_together(project):
    project.programs(
        sim="""
        for step in range(100):
            box = np.s_[: 2 if (copy, step) == (1, 50) else 3]
            stage.put(f"u{copy}", np.full(3, 1000 * copy + step)[box], step, box=box, shape=3)
        """,
        collect="""
        from mpi4py import MPI

        stage.close()
        stage, found = hs.connect(comm=MPI.COMM_WORLD), []
        batches = stage.arrivals("u*", batch=2, collective=True)
        for _ in range(2):
            try:
                for name, step in (arrival for batch in batches for arrival in batch):
                    found.append(MPI.COMM_WORLD.allreduce(stage.get(name, step, box=rank)) / 3)
            except hs.MissingData:
                found.append(1050)
        assert sorted(found) == [1000 * n + step for n in range(3) for step in range(100)]
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, copies: 3, at_once: 2, writes: u$copy}
          collect: {command: python collect.py, ranks: 3, reads: u$copy}
        data: {u$copy: {queue: 1}}
        """)
    assert run.summary["warnings"] == []


@pytest.mark.parametrize(
    "loop", ["stage.arrivals('u*')", "((n, k) for n in names for k in stage.steps(n))"]
)
def test_members_that_die_in_long_streams_lose_no_step_that_they_have_put(project, loop):
    """With `steps`, the streams have routes by then."""
    project.programs(
        sim="""
        for step in range(300):
            with stage.step(step):
                stage.put(f"u{copy}", np.full(100, 1000 * copy + step), step)
                if step == 100 + 50 * copy and copy % 2:
                    os.kill(os.getpid(), signal.SIGKILL)
        """,
        collect=f"""
        names = ["u0", "u1", "u2", "u3"]
        found = sorted(stage.get(name, step)[-1] for name, step in {loop})
        counts = enumerate([300, 150, 300, 250])
        assert found == [1000 * n + step for n, count in counts for step in range(count)]
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, copies: 4, at_once: 2, max_failures: 2, writes: u$copy}
          collect: {command: python collect.py, reads: u$copy}
        """)
    assert sorted(run.summary["ensembles"]["sim"]["tolerated"]) == ["sim.1", "sim.3"]


def test_restarted_ranks_go_on_from_their_kept_state(project):
    project.programs(
        sim="""
        last, box = stage.latest(["u", "v"]), np.s_[rank : rank + 1]
        u = np.zeros(1) if last is None else stage.get("u", last, box=box)
        for step in range(0 if last is None else last + 1, 200):
            u += step
            with stage.step(step):
                stage.put("u", u, step, box=box, shape=2)
                if rank == 1 and step == 80 + 70 * attempt:
                    os._exit(1)
                stage.put("v", -u, step, box=box, shape=2)
        print(last)
        """,
        ana="""
        found = [(*stage.get("u", k), *-stage.get("v", k)) for k in stage.steps(["u", "v"])]
        assert found == [(k * (k + 1) / 2,) * 4 for k in range(200)]
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, ranks: 2, restarts: 2, writes: [u, v]}
          ana: {command: python ana.py, reads: [u, v]}
        data: {u: {keep: 1}, v: {keep: 1}}
        """)
    assert "[0] 149" in run.lines("sim")
    assert (run.summary["variables"]["u"]["keep"], run.summary["variables"]["u"]["steps_held"]) == (
        1,
        1,
    )


@pytest.mark.parametrize("keep", ["0", "1025", "last", "true", "[1]"])
def test_a_bad_keep_is_refused(load, keep):
    with pytest.raises(hs.WorkflowError, match="Write `all`, or a number of steps from 1 to 1024"):
        load(f"tasks: {{sim: {{command: echo, writes: u}}}}\ndata: {{u: {{keep: {keep}}}}}")
