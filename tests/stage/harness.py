"""Processes, workflows and waits on conditions, so that no test has to guess at times."""

import multiprocessing
import os
import signal
import time
import warnings
from contextlib import suppress
from pathlib import Path

POLICIES = ("rad", "rasar", "rasia", "sahr")
KIB, MIB = 1 << 10, 1 << 20

# Only a test that fails ever waits this long.
PATIENCE = 60


def until(condition, show=lambda: "the condition never came true"):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, show()
        time.sleep(0.002)
    return value


def until_stats(stage, **wanted):
    until(lambda: wanted.items() <= stage.stats().items(), stage.stats)


def until_waits(control, count=1):
    """The service's list of waits, once it has that many."""
    return until(lambda: len(waits := control.status()["waits"]) == count and waits)


def suspend(pid):
    """Returns once all its threads have stopped, which the signal alone does not wait for."""
    os.kill(pid, signal.SIGSTOP)
    threads = Path(f"/proc/{pid}/task")
    until(lambda: all(") T " in stat.read_text() for stat in threads.glob("*/stat")))


def abort(stage):
    """Close it as an exception does, which waits for no put."""
    with suppress(InterruptedError), stage:
        raise InterruptedError


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Child:
    """A forked process with one thread, which is what the service needs to prove it stuck."""

    def __init__(self, function, *arguments):
        context = multiprocessing.get_context("fork")
        self._outcome, sender = context.Pipe(duplex=False)

        def main():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                sender.send((function(*arguments), None))
            except BaseException as error:
                sender.send((None, error))

        self._process = context.Process(target=main, daemon=True)
        with sender, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside threads.
            self._process.start()
        self.pid = self._process.pid

    def result(self):
        """What the function returned. Raises what it raised."""
        assert self._outcome.poll(PATIENCE), "the child is still running"
        value, error = self._outcome.recv()
        self.join()
        if error:
            raise error
        return value

    def has_result(self):
        return self._outcome.poll()

    def has_died(self):
        return not self._process.is_alive()

    def sleeps(self):
        """Whether its main thread is blocked in the kernel."""
        return Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[0] == "S"

    def join(self):
        """The exit status."""
        self._process.join(PATIENCE)
        return self._process.exitcode

    def kill(self):
        self._process.kill()
        self.join()


class Workflow:
    """A declared workflow, with the test in the launcher's place."""

    def __init__(self, service, control, tasks, variables, connect, fork):
        self.service, self.control = service, control
        self._ranks = {task.name: task.ranks for task in tasks}
        self._connect, self._fork = connect, fork
        control.declare(tasks, variables)

    def start(self, task):
        """The stage of the task's rank, in this process; a list of them if it has several."""
        self.control.task_started(task)
        stages = [self.join(task, rank) for rank in range(self._ranks[task])]
        return stages if len(stages) > 1 else stages[0]

    def join(self, task, rank=0):
        return self._connect(self.service, task, rank, self._ranks[task])

    def run(self, task, program, rank=0):
        """Run `program(stage)` as one rank, in a process of its own."""
        self.control.task_started(task)
        return self._fork(lambda: program(self.join(task, rank)))

    def outsider(self):
        return self._connect(self.service)

    def end(self, task, rank=None, failure=""):
        for each in range(self._ranks[task]) if rank is None else [rank]:
            self.control.rank_ended(task, each, failure)

    def status(self):
        return self.control.status()

    def variable(self, name):
        return next(each for each in self.status()["variables"] if each["name"] == name)

    def held(self, name):
        """How many steps of the variable are in staging."""
        return self.variable(name)["steps_held"]

    def missed(self, name, reader=0):
        """How many of its steps a reader has missed, for each reason that has any."""
        return {why: n for why, n in self.variable(name)["readers"][reader]["missed"].items() if n}

    def waiting(self, task, count=1):
        """The text of one of the task's waits, once it has that many."""

        def texts():
            found = [wait["text"] for wait in self.status()["waits"] if wait["task"] == task]
            return len(found) == count and found

        return until(texts)[0]
