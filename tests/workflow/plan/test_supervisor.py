"""The launcher's decisions, on a clock of the test's own."""

import pytest

from hetstage.workflow.launch.stalls import DeadlockWatch, StallWatch
from hetstage.workflow.plan.supervisor import Attempt, Failure, Job, StopCause, Supervisor


def running(*jobs):
    supervisor = Supervisor(jobs)
    supervisor.decide(0)
    return supervisor


def decided(supervisor, now):
    return [f"{action.verb} {action.job.name}" for action in supervisor.decide(now)]


def finish(supervisor, name, now):
    supervisor.rank_ended(name, 0, None, now)
    supervisor.job_ended(name, None, now)


def test_a_job_starts_after_all_its_predecessors():
    supervisor = running(Job("a"), Job("b"), Job("c", after=("a", "b")))
    finish(supervisor, "a", 1)
    assert decided(supervisor, 1) == []
    finish(supervisor, "b", 2)
    assert decided(supervisor, 2) == ["start c"]
    finish(supervisor, "c", 3)
    assert (supervisor.is_finished, supervisor.cause) == (True, None)


def test_after_a_failure_readers_get_five_seconds_and_archivers_all_they_need():
    supervisor = running(
        Job("sim", ranks=2),
        Job("filter", sources=frozenset({"sim"})),
        Job("plot", sources=frozenset({"filter"})),
        Job("other"),
        Job("archiver", is_archiver=True),
        Job("report", after=("other",)),
    )
    supervisor.rank_ended("sim", 1, Failure("crashed", 1), 10)
    assert decided(supervisor, 10) == ["cancel report"]
    assert decided(supervisor, 11) == ["stop sim", "stop other"]
    assert decided(supervisor, 14.9) == []
    assert decided(supervisor, 15) == ["stop filter", "stop plot"]
    assert decided(supervisor, 1e6) == []


def test_an_echo_that_is_heard_first_is_not_the_cause():
    supervisor = running(Job("reader"), Job("writer"), Job("late"))
    supervisor.rank_ended("reader", 0, Failure("raised PeerFailed", 0, is_echo=True), 1)
    supervisor.job_ended("reader", Failure("its mpiexec failed"), 1)
    supervisor.rank_ended("writer", 0, Failure("crashed", 0), 2)
    supervisor.rank_ended("late", 0, Failure("crashed", 0), 3)
    assert supervisor.cause == StopCause("task", task="writer")


def test_the_first_failed_rank_explains_its_job():
    supervisor = running(Job("a", ranks=3))
    supervisor.rank_ended("a", 0, Failure("was ended by mpiexec"), 1)
    supervisor.rank_ended("a", 2, Failure("crashed", 2), 1)
    supervisor.rank_ended("a", 1, Failure("crashed too", 1), 1)
    supervisor.job_ended("a", Failure("its mpiexec failed"), 2)
    assert supervisor.records["a"].failure == Failure("crashed", 2)


def test_a_job_whose_mpiexec_ends_well_without_all_ranks_has_failed():
    supervisor = running(Job("a", ranks=2))
    finish(supervisor, "a", 1)
    assert supervisor.records["a"].state == "failed"


def test_a_timeout_counts_from_the_jobs_own_start():
    supervisor = running(Job("a"), Job("b", after=("a",), timeout=10))
    finish(supervisor, "a", 100)
    assert decided(supervisor, 100) == ["start b"]
    assert decided(supervisor, 109) == []
    assert decided(supervisor, 110) == ["stop b"]


def turns(count, *names, **options):
    """A loop. A name such as "ab" is one turn of the tasks a and b."""
    return [
        Job(name, loop="l", iterations=count, follows=tuple(names[n - 1]), leads=n == 0, **options)
        for n, turn in enumerate(names)
        for name in turn
    ]


def crash(supervisor, name, now, **options):
    supervisor.rank_ended(name, 0, Failure("crashed", 0, **options), now)
    supervisor.job_ended(name, None, now)


def test_a_turn_starts_when_all_of_the_turn_before_have_ended():
    supervisor = running(*turns(2, "ab", "c"), Job("x", after=("a",)))
    steps = [("b", ""), ("a", "c"), ("c", "ab"), ("a", "x"), ("b", "c"), ("c", ""), ("x", "")]
    for now, (ended, started) in enumerate(steps):
        finish(supervisor, ended, now)
        assert decided(supervisor, now) == [f"start {name}" for name in started]
    assert (supervisor.is_finished, supervisor.cause) == (True, None)


def test_each_iteration_has_its_own_restarts_and_each_job_its_own_timeout():
    supervisor = running(*turns(2, "a", restarts=1, timeout=10), Job("other"))
    assert decided(supervisor, 10) == ["stop a"]
    supervisor.job_ended("a", None, 11)
    assert decided(supervisor, 11) == ["start a"]
    assert decided(supervisor, 20) == []
    finish(supervisor, "a", 20)
    for now in (20, 21):
        assert (decided(supervisor, now), supervisor.cause) == (["start a"], None)
        crash(supervisor, "a", now)
    assert supervisor.cause == StopCause("task", task="a")
    attempts = [(a.iteration, a.number, a.state) for a in supervisor.records["a"].attempts]
    assert attempts == [(0, 0, "failed"), (0, 1, "done"), (1, 0, "failed"), (1, 1, "failed")]


@pytest.mark.parametrize("first", ["reader", "writer"])
def test_an_echo_of_a_final_failure_is_not_restarted(first):
    supervisor = running(Job("reader", restarts=5), Job("writer"))
    for name in sorted(supervisor.records, key=lambda name: name != first):
        assert decided(supervisor, 1) == []
        crash(supervisor, name, 1, is_echo=name == "reader")
    assert "start reader" not in decided(supervisor, 100)
    assert (supervisor.cause.task, supervisor.records["reader"].state) == ("writer", "failed")


def test_an_echo_of_what_does_not_end_the_run_is_restarted():
    supervisor = running(Job("reader", restarts=1))
    crash(supervisor, "reader", 1, is_echo=True)
    assert decided(supervisor, 2) == ["start reader"]


def test_a_restored_loop_goes_on_at_its_first_unfinished_turn():
    supervisor = Supervisor([*turns(3, "a", "b"), Job("setup")])
    supervisor.restore("setup", [Attempt(0, 0, 0, "done")])
    supervisor.restore("a", [Attempt(0, 0, 1, "done"), Attempt(1, 0, 3, "done")])
    supervisor.restore("b", [Attempt(0, 0, 2, "done"), Attempt(1, 0, 4, "failed")])
    assert decided(supervisor, 5) == ["start b"]
    assert supervisor.records["b"].attempts[-1] == Attempt(1, 1, 5)


def test_only_a_second_interruption_stops_the_archivers():
    supervisor = running(Job("sim"), Job("archiver", is_archiver=True))
    supervisor.interrupted("SIGINT", 1)
    assert decided(supervisor, 1) == ["stop sim"]
    supervisor.interrupted("SIGINT", 2)
    assert decided(supervisor, 2) == ["stop archiver"]


def test_a_servers_guard_knows_better_than_its_peers():
    supervisor = running(Job("a"))
    supervisor.server_failed("1 cannot be reached", 1)
    supervisor.server_failed("1 was killed", 1, is_confirmed=True)
    supervisor.server_failed("0 was killed", 1, is_confirmed=True)
    assert supervisor.cause == StopCause("server", lines=("1 was killed",))
    assert (decided(supervisor, 1.9), decided(supervisor, 2)) == ([], ["stop a"])


def test_a_deadlock_must_show_twice_running_with_the_same_waits():
    watch = DeadlockWatch()
    polls = [(1, ["cycle"]), (2, ["cycle"]), (2, []), (2, []), (2, ["cycle"]), (2, ["cycle"])]
    proofs = [watch.is_proven({"waits": [{"id": n}], "deadlock": lines}) for n, lines in polls]
    assert proofs == [False] * 5 + [True]


def test_stalls_are_reported_ever_more_rarely_and_not_while_data_moves():
    def status(puts):
        waits = [{"id": r, "task": "a", "rank": r, "text": "waits for 'u'"} for r in (0, 1)]
        return {"waits": waits, "tasks": [{"puts": puts, "gets": 0}]}

    watch = StallWatch()
    assert not any(watch.report(status(puts=now), now) for now in range(100))
    reports = {now: text for now in range(100, 200) if (text := watch.report(status(0), now))}
    assert list(reports) == [110, 120, 140, 180]
    assert reports[110].endswith("\n  a (ranks 0, 1) waits for 'u'")


def copies(count, at_once, **options):
    shared = {"ensemble": "sim", "seat_group": "sim", "at_once": at_once}
    return [Job(f"sim.{number}", **shared, **options) for number in range(count)]


def seats(supervisor):
    return {name: record.seat for name, record in supervisor.running.items()}


def test_a_copy_takes_the_seat_that_is_free_and_keeps_it_for_a_restart():
    supervisor = running(*copies(5, 2, restarts=1))
    finish(supervisor, "sim.1", 1)
    assert decided(supervisor, 1) == ["start sim.2"]
    assert seats(supervisor) == {"sim.0": 0, "sim.2": 1}
    crash(supervisor, "sim.2", 2)
    finish(supervisor, "sim.0", 2)
    assert decided(supervisor, 2) == ["start sim.2", "start sim.3"]
    assert seats(supervisor) == {"sim.2": 1, "sim.3": 0}


def test_a_tolerated_failure_skips_only_what_needs_that_copy():
    supervisor = running(
        *copies(2, 1, max_failures=1),
        Job("post", after=("sim.0",), needs=("sim.0",)),
        Job("plot", after=("post",), needs=("post",)),
        Job("report", after=("sim.0", "sim.1")),
    )
    crash(supervisor, "sim.0", 1)
    assert decided(supervisor, 1) == ["skip post", "skip plot", "start sim.1"]
    finish(supervisor, "sim.1", 2)
    assert decided(supervisor, 2) == ["start report"]
    finish(supervisor, "report", 3)
    assert (supervisor.is_finished, supervisor.cause) == (True, None)


def test_of_two_copies_that_fail_together_past_the_limit_neither_is_given_up():
    supervisor = running(*copies(3, 2, max_failures=1))
    for name in "sim.0", "sim.1":
        supervisor.rank_ended(name, 0, Failure("crashed", 0), 1)
    for name in "sim.0", "sim.1":
        supervisor.job_ended(name, None, 1)
    assert supervisor.cause == StopCause("task", task="sim.1")
    assert decided(supervisor, 1) == ["cancel sim.2"]
    assert not any(record.is_over for record in supervisor.records.values())


def test_a_loop_goes_on_without_a_copy_that_has_failed():
    loop = {"loop": "l", "iterations": 2}
    supervisor = running(
        *copies(2, 1, max_failures=1, follows=("update",), leads=True, **loop),
        Job("update", follows=("sim.0", "sim.1"), **loop),
    )
    crash(supervisor, "sim.0", 0)
    for name in "sim.1", "update", "sim.1", "update":
        assert decided(supervisor, 1) == [f"start {name}"]
        finish(supervisor, name, 1)
    assert (supervisor.is_finished, supervisor.cause) == (True, None)


def test_a_failed_run_still_archives_the_copies_that_have_run():
    archiver = {"is_archiver": True, "seat_group": "archivers", "at_once": 1}
    supervisor = running(
        *copies(3, 2), *(Job(f"archive.{n}", starts_with=f"sim.{n}", **archiver) for n in range(3))
    )
    assert decided(supervisor, 0) == ["start archive.0"]
    crash(supervisor, "sim.1", 1)
    assert decided(supervisor, 1) == ["cancel sim.2", "cancel archive.2"]
    finish(supervisor, "archive.0", 1)
    assert decided(supervisor, 1) == ["start archive.1"]
