"""Loops, restarts and cycles, in real runs."""

import h5py
import numpy as np
import pytest
from workflow.conftest import quick_under


def test_tasks_take_turns_and_their_data_waits_between(project):
    np.save(project.path / "gain.npy", 10)
    project.programs(
        a="""
        assert sys.argv[1] == os.environ["TURN"] == str(iteration)
        total = stage.get("total", iteration - 1) if iteration else 1
        gain = stage.get("gain", next(stage.steps("gain")) if iteration == 0 else 0)
        stage.release("gain", 0)
        for step in range(6 * iteration, 6 * iteration + 6):  # More than its queue.
            stage.put("u", total * gain, step)
        """,
        b="""
        steps = {step: stage.get("u", step) for step in stage.steps("u")}
        stage.put("total", sum(steps.values()), iteration)
        try:
            stage.get("u", max(steps) + 1)
        except hs.MissingData:
            print(min(steps), max(steps))
        """,
    )
    run = project.run("""
        tasks:
          setup: {command: touch ready}
          a:
            command: python a.py $iteration
            env: {TURN: $iteration}
            reads: [gain, total]
            writes: u
          b: {command: python b.py, reads: u, writes: total, after: setup}
          report: {command: cp run/total.h5 copy.h5, after: turns}
        loops:
          turns: {tasks: [a, b], count: 3}
        data:
          gain: {source: gain.npy}
          total: {archive: total.h5}
        """)
    assert run.log("b") == "".join(
        f"[hetstage] iteration {n}\n{6 * n} {6 * n + 5}\n" for n in range(3)
    )
    assert run.jobs("a") == [(n, 0, "done") for n in range(3)]
    assert "b (iteration 2) done" in run.out
    with h5py.File(project.path / "copy.h5") as archive:
        assert [archive[f"total/{n}"][()] for n in range(3)] == [60, 60**2, 60**3]


def test_an_ensemble_in_a_loop_and_a_reader_beside_it(project):
    project.programs(
        member="""
        mean = stage.get("mean", iteration - 1) if iteration else 0.0
        if (iteration, copy, attempt) == (1, 1, 0):
            sys.exit(3)
        stage.put("states", [mean + copy], iteration, box=np.s_[copy : copy + 1], shape=copies)
        """,
        update="stage.put('mean', stage.get('states', iteration).mean(), iteration)",
        watch="print([float(stage.get('mean', step)) for step in stage.steps('mean')])",
    )
    run = project.run("""
        tasks:
          member: {command: python member.py, copies: 2, restarts: 1, reads: mean, writes: states}
          update: {command: python update.py, reads: states, writes: mean}
          watch: {command: python watch.py, reads: mean}
        loops:
          filter: {tasks: [member, update], count: 2}
        """)
    assert run.lines("watch") == ["[0.5, 1.0]"]
    assert run.jobs("member.1") == [(0, 0, "done"), (1, 0, "failed"), (1, 1, "done")]
    warning = "task 'member.1' in iteration 1: rank 0 exited with status 3. Restart 1 of 1."
    assert (run.summary["warnings"], run.err) == ([warning], f"warning: {warning}\n")


@quick_under("MPICH")
def test_all_ranks_of_a_reader_resume_at_its_first_unreleased_step(project, mpi):
    project.programs(
        sim="for step in range(5): stage.put('u', step, step)",
        read="""
        for step in stage.steps("u"):
            print(attempt, stage.get("u", step))
            if (attempt, rank, step) == (0, 1, 2):
                until("done")
                os.kill(os.getpid(), signal.SIGKILL)
        mark("done")
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, writes: u}
          read: {command: python read.py, ranks: 2, reads: u, restarts: 1}
        """)
    again = sorted(line for line in run.lines("read") if line[4:6] == "1 ")
    assert again == [f"[{rank}] 1 {step}" for rank in (0, 1) for step in (2, 3, 4)]


def test_a_writer_that_starts_over_changes_no_finished_step(project):
    project.programs(
        sim="""
        for step in range(4):
            stage.put("u", [attempt], step, box=np.s_[:1], shape=2)
            if (attempt, step) == (0, 2):
                raise ValueError("half a step")
            stage.put("u", [attempt], step, box=np.s_[1:], shape=2)
        """,
        read="print([stage.get('u', step).tolist() for step in stage.steps('u')])",
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, writes: u, restarts: 2}
          read: {command: python read.py, reads: u}
        """)
    assert run.lines("read") == ["[[0, 0], [0, 0], [1, 1], [1, 1]]"]
    assert "ValueError: half a step" in run.log("sim")


def test_a_job_that_times_out_is_restarted_and_the_last_failure_ends_the_run(project):
    run = project.run(
        """
        tasks:
          a:
            command: [sh, -c, 'echo try $$HETSTAGE_ATTEMPT; exec sleep 1000']
            timeout: 0.5
            restarts: 1
          b: {command: echo}
        loops:
          turns: {tasks: [a, b], count: 2}
        """,
        status=1,
    )
    assert run.jobs("a") == [(0, 0, "failed"), (0, 1, "failed")]
    assert "First failure: task 'a' (iteration 0, attempt 1) ran past its timeout" in run.err
    assert run.states == {"a": "failed", "b": "not started"}


def test_a_reader_that_echoes_a_final_failure_is_not_restarted(project):
    project.programs(read="stage.get('u')")
    run = project.run(
        """
        tasks:
          sim: {command: "false", writes: u, restarts: 1}
          read: {command: python read.py, reads: u, restarts: 3}
        """,
        status=1,
    )
    assert (len(run.jobs("sim")), len(run.jobs("read"))) == (2, 1)
    assert run.summary["cause"]["task"] == "sim"


@pytest.mark.parametrize("crashes", [pytest.param([], marks=pytest.mark.full), [3]])
def test_running_tasks_may_form_a_cycle(project, crashes):
    project.programs(
        a="""
        stage.put("x", 1, 0)
        for step in range(6):
            stage.put("x", stage.get("y", step) + 1, step + 1)
        print(stage.get("y", 6))
        """,
        b=f"""
        for step in stage.steps("x"):
            if attempt == 0 and step in {crashes}:
                sys.exit(1)
            stage.put("y", 2 * stage.get("x", step), step)
        """,
    )
    run = project.run("""
        tasks:
          a: {command: python a.py, reads: {y: {window: 1}}, writes: x}
          b: {command: python b.py, reads: x, writes: y, restarts: 1}
        data: {x: {queue: 1}, y: {queue: 1}}
        """)
    assert run.lines("a") == ["254"]


def test_a_source_is_the_initial_state_of_a_variable_that_is_written_too(project):
    np.save(project.path / "start.npy", [1, 2])
    project.programs(a="stage.put('u', stage.get('u', iteration) * 2, iteration + 1)")
    run = project.run("""
        tasks:
          a: {command: python a.py, reads: {u: {window: 1}}, writes: u}
        loops:
          again: {tasks: a, count: 2}
        data:
          u: {source: start.npy, archive: u.h5}
        """)
    with h5py.File(run.folder / "u.h5") as archive:
        assert [list(archive[f"u/{step}"]) for step in range(3)] == [[1, 2], [2, 4], [4, 8]]
