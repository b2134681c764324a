"""The launcher's side of `--manual`: jobs that start when `hetstage attach` brings a terminal."""

import json
from collections.abc import Callable, Collection, Sequence

from hetstage.errors import WorkflowError
from hetstage.programs.program import Program
from hetstage.workflow.launch import guard_link
from hetstage.workflow.launch.guard_orders import Terminal
from hetstage.workflow.launch.guard_server import Connection
from hetstage.workflow.launch.summary import RunState
from hetstage.workflow.plan.allocation import is_here
from hetstage.workflow.plan.planner import task_program
from hetstage.workflow.spec.diagnostics import suggest
from hetstage.workflow.spec.schema import Task, Workflow
from hetstage.workflow.spec.structure import is_launcher


def manual_tasks(workflow: Workflow, names: Collection[str]) -> frozenset[str]:
    """Raises `WorkflowError` for a name that is no task's."""
    for name in names:
        if name not in workflow.tasks:
            remedy = suggest(name, workflow.tasks)
            raise WorkflowError(f"--manual {name}: there is no such task. {remedy}")
    return frozenset(names)


class ManualStarts:
    def __init__(self, state: RunState, disconnect: Callable[[Connection], None]) -> None:
        self._state = state
        self._disconnect = disconnect
        #: For each task, the `hetstage attach` that waits for its next job or has the current one.
        self._terminals: dict[str, Connection] = {}

    def receive(self, connections: Sequence[Connection]) -> None:
        for connection in connections:
            try:
                self._check(connection.hello)
                self._terminals[connection.hello["job"]] = connection
            except WorkflowError as error:
                self._send_result(connection, refusal=str(error))

    def take(self, name: str, task: Task) -> tuple[Task, Terminal] | None:
        """The other ranks' task and the terminal, if `hetstage attach` has connected."""
        connection = self._terminals.get(name)
        if not connection or not connection.is_open:
            return None
        hello = connection.hello
        typed = task.model_copy(update={"command": json.loads(hello["command"]) or task.command})
        try:
            self._check_host(hello)
            program = self._program(typed)
        except WorkflowError as error:  # A typo must not fail the run.
            self._send_result(self._terminals.pop(name), refusal=str(error))
            return None
        terminal = Terminal(connection, int(hello["rank"]), hello["path"], hello["term"], program)
        return typed if hello["all_ranks"] else task, terminal

    def job_ended(self, name: str, failure: str) -> None:
        """With no `failure`, it has succeeded."""
        if connection := self._terminals.pop(name, None):
            self._send_result(connection, failure=failure)

    def _program(self, task: Task) -> Program:
        if is_launcher(task.command[0]):
            raise WorkflowError(
                f"hetstage runs {task.command[0]} itself. Give one rank's command, with "
                "--all-ranks if all are to run it."
            )
        return task_program(task, self._state.workflow)

    def _check(self, hello: dict[str, str]) -> None:
        name, rank, state = hello["job"], int(hello["rank"]), self._state
        if name not in state.manual:
            remedy = suggest(name, sorted(state.manual), "Start the run with --manual TASK.")
            raise WorkflowError(f"the run has no manual task {name!r}. {remedy}")
        if (status := state.supervisor.records[name].state) not in ("waiting", "running"):
            raise WorkflowError(f"task {name!r} has no job to come: it is {status}.")
        if name in self._terminals and self._terminals[name].is_open:
            raise WorkflowError(f"another terminal is attached to task {name!r}. Use that one.")
        if rank >= (ranks := state.plan.tasks[name].ranks):
            raise WorkflowError(f"task {name!r} has ranks 0 to {ranks - 1}. Fix --rank.")
        if name not in state.plan.placement.seats:  # Otherwise its host is not known yet.
            self._check_host(hello)

    def _check_host(self, hello: dict[str, str]) -> None:
        name, rank = hello["job"], int(hello["rank"])
        host, caller = self._state.slots(name)[rank].host, hello["host"]
        is_same = host.partition(".")[0] == caller.partition(".")[0]
        if not (is_same or (is_here(host) and is_here(caller))):
            raise WorkflowError(f"rank {rank} of task {name!r} runs on {host}. Attach from there.")

    def _send_result(self, connection: Connection, **result: str) -> None:
        connection.link.send(guard_link.RESULT, result)
        self._disconnect(connection)
