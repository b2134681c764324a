"""Ensembles larger than the machine, in real runs."""

import json
import re

import h5py
import pytest

import hetstage as hs


def test_copies_pass_on_their_gpus_and_are_shown_as_a_whole(project):
    # `mkdir` fails if another copy has that GPU.
    project.write(
        "sim.sh", "mkdir $CUDA_VISIBLE_DEVICES && rmdir $CUDA_VISIBLE_DEVICES && [ $1 != 7 ]"
    )
    run = project.run("""
        hosts: localhost:8:3
        tasks:
          sim: {command: sh sim.sh $copy, gpus: 1, writes: u$copy,
                copies: 120, at_once: 3, max_failures: 1}
          last: {command: "true", after: sim}
        """)
    ensemble = run.summary["ensembles"]["sim"]
    assert (ensemble["counts"], ensemble["tolerated"]) == ({"done": 119, "failed": 1}, ["sim.7"])
    assert {run.summary["tasks"][f"sim.{n}"]["seat"] for n in range(120)} == {0, 1, 2}
    assert len(run.out.splitlines()) < 30
    assert re.search(r"^sim\.\* +120 +119 done, 1 failed", run.out, re.M)
    assert re.search(r"^u\* ", run.out, re.M)
    assert "1 of the 120 copies of 'sim' failed" in run.out
    assert "task 'sim.7': rank 0 exited with status 1" in run.err
    page = hs.load_run(run.folder).report().read_text()
    timeline = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page, re.S)[1])["timeline"]
    assert len(timeline["rows"]) == 4
    assert "sim: 119 done, 1 failed" in page and re.search(r"<t[hd][^>]*>last\b", page)


def test_a_reader_of_all_copies_lets_them_end_and_gets_no_half_step(project):
    project.programs(
        sim="""
        for step in range(4):
            stage.put(f"u{copy}", np.full(2, copy), step, box=np.s_[:2], shape=(4,))
            if (copy, step) == (0, 3):
                os._exit(3)
            stage.put(f"u{copy}", np.full(2, step), step, box=np.s_[2:], shape=(4,))
        """,
        collect="""
        for step in stage.steps(["u0", "u1"]):
            print(*stage.get("u0", step), *stage.get("u1", step))
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, copies: 2, at_once: 1, max_failures: 1, writes: u$copy}
          collect: {command: python collect.py, reads: u$copy}
        data: {u$copy: {queue: 1}}
        """)
    assert run.lines("collect") == [f"0 0 {n} {n} 1 1 {n} {n}" for n in range(3)]
    assert run.states == {"sim.0": "failed", "sim.1": "done", "collect": "done"}


@pytest.mark.full
def test_the_archives_have_the_whole_steps_of_every_copy(project):
    project.programs(
        sim="""
        for step in range(3):
            with stage.step(step):
                stage.put(f"u{copy}", np.full(2, copy), step)
                assert (copy, step) != (2, 1)
        """
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, copies: 5, at_once: 1, max_failures: 1, writes: u$copy}
          post: {command: "true", copies: 5, at_once: 2, after: sim.$copy}
        data: {u$copy: {archive: u.h5}}
        """)
    with h5py.File(run.folder / "u.h5") as file:
        assert [len(file[f"u{copy}"]) for copy in range(5)] == [3, 3, 1, 3, 3]
    assert run.summary["ensembles"]["post"]["counts"] == {"done": 4, "not started": 1}


@pytest.mark.full
def test_the_shared_step_of_a_failed_copy_is_named_and_not_given_out_again(project):
    project.programs(
        feed="for step in range(5): stage.put('u', step, step)",
        sim="""
        for step in stage.steps("u"):
            print(step)
            if step == 2:
                os._exit(1)
        """,
    )
    run = project.run("""
        tasks:
          feed: {command: python feed.py, writes: u}
          sim: {command: python sim.py, reads: {u: {share: true}},
                copies: 2, at_once: 1, max_failures: 1}
        """)
    assert [run.lines("sim.0"), run.lines("sim.1")] == [["0", "1", "2"], ["3", "4"]]
    assert "'sim.0' has failed at step 2 of 'u', which no other copy gets" in run.err


@pytest.mark.full
def test_waiting_for_a_copy_that_has_no_seat_is_a_deadlock(project):
    project.programs(
        sim="stage.put(f'u{copy}', 1); stage.get('mean')",
        mean="stage.put('mean', stage.get('u0') + stage.get('u1'))",
    )
    run = project.run(
        """
        tasks:
          sim: {command: python sim.py, copies: 2, at_once: 1, reads: mean, writes: u$copy}
          mean: {command: python mean.py, reads: u$copy, writes: mean}
        """,
        status=1,
    )
    assert "task 'sim.1' starts when a copy ends; raise `at_once`" in run.summary["cause"]["text"]


@pytest.mark.full
def test_a_resumed_run_has_only_the_rest_in_other_seats(project):
    project.is_distributed = True  # The service outlives the runs.
    project.programs(
        sim="""
        print("ran")
        assert copy != 1 and (copy != 3 or os.path.exists("mended"))
        stage.put(f"u{copy}", copy)
        """,
        collect="print([n for n in range(5) for _ in stage.steps(f'u{n}')])",
    )
    workflow = """
        params: {seats: 1}
        staging: {service: service, memory: 64MiB}
        tasks:
          sim: {command: python sim.py, copies: 5, at_once: $seats, max_failures: 1, writes: u$copy}
          collect: {command: python collect.py, reads: u$copy, after: sim}
        """
    try:
        failed = project.run(workflow, status=1)
        assert "more than the `max_failures` of 'sim', 1" in failed.err
        project.write("mended", "")
        run = project.hetstage("run", "--resume", "run", "--set", "seats=2")
        assert run.status == 0, run.err
        assert [run.lines(f"sim.{n}").count("ran") for n in range(5)] == [1, 1, 1, 2, 1]
        assert run.lines("collect") == ["[0, 2, 3, 4]"]
        assert run.summary["ensembles"]["sim"]["tolerated"] == ["sim.1"]
    finally:
        project.hetstage("stop", "service", "--discard")
        project.until(lambda: not project.processes())
