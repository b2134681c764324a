"""Answers the requests that are there, each with twice its numbers. The first is its solver's."""

import sys

import numpy as np

import hetstage as hs
from benchmarks.training import bursts

SOLVERS, COUNT, ROUNDS = map(int, sys.argv[1:])
REPLIES = {f"request{solver}": f"reply{solver}" for solver in range(SOLVERS)}


def staged(_: int) -> int:
    left = SOLVERS * COUNT
    while left:
        for name, step, request in (batch := next(batches)):
            stage.put(REPLIES[name], 2 * request, step)
        left -= len(batch)
    return SOLVERS * COUNT


def through_redis(_: int) -> int:
    """One write has the replies and the next pop. It bypasses the client's slower layers."""
    left, commands = SOLVERS * COUNT, []
    while left or commands:
        pop = [("BLMPOP", 0, 1, "requests", "LEFT", "COUNT", SOLVERS)] * (left > 0)
        connection.send_packed_command(connection.pack_commands(commands + pop))
        answers = [connection.read_response() for _ in commands + pop]
        requests = [np.frombuffer(data) for data in answers[-1][1]] if pop else []
        commands = [("RPUSH", f"reply{int(x[0])}", (2 * x).tobytes()) for x in requests]
        left -= len(requests)
    return SOLVERS * COUNT


with hs.connect() as stage, bursts.connect_to_redis() as database:
    batches = stage.arrivals("request*", batch=SOLVERS, with_data=True)
    connection = database.connection_pool.get_connection()
    bursts.lead(stage, {"hetstage": staged, "redis": through_redis}, ROUNDS)
