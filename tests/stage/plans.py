"""Short ways to declare and to write the variables of a workflow."""

import numpy as np
from stage.harness import abort

import hetstage as hs
from hetstage.service.control import ReaderPlan, VariablePlan, WriterPlan


def stream(name="u", writer="sim", reader="ana", *, keep_all=False, **options):
    """A variable with one writing task and one reading task, whose options these are."""
    return VariablePlan(name, [WriterPlan(writer)], [ReaderPlan(reader, **options)], 4, keep_all)


def value(step, count=4):
    return np.full(count, float(step))


def put_steps(stage, steps, name="u", count=4):
    """None of them may have to wait."""
    for step in steps:
        stage.put(name, value(step, count), step, timeout=0)


def put_half(stage, step, half, name="u", count=4, **options):
    box = slice(half * count // 2, (half + 1) * count // 2)
    stage.put(name, value(step, count // 2), step, box=box, shape=count, **options)


def is_held_back(stage, step, name="u", count=4):
    """Whether a put of this step has to wait. If not, it is put."""
    try:
        put_steps(stage, [step], name, count)
    except hs.StageTimeout:
        return True
    return False


def offered(steps):
    """What an iterator from `steps(timeout=0)` yields before it would have to wait, or ends."""
    found = []
    try:
        for step in steps:
            found.append(step)
    except hs.StageTimeout:
        pass
    return found


def restart(flow, task, stages):
    """The task's job fails. Returns the stages of the next."""
    for stage in stages if isinstance(stages, list) else [stages]:
        abort(stage)
    flow.control.task_paused(task, failed=True)
    return flow.start(task)


def take_turn(flow, task, last=False):
    """Yields the stage of one iteration of a task in a loop."""
    flow.control.task_started(task, last)
    with flow.join(task) as stage:
        yield stage
    flow.end(task) if last else flow.control.task_paused(task, failed=False)
