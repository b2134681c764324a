"""What the Python programs share."""

import json
import os
import time
from collections.abc import Callable, Mapping
from itertools import product
from pathlib import Path

import redis

import hetstage as hs


def connect_to_redis() -> redis.Redis:
    port, password = int(os.environ["REDIS_PORT"]), os.environ["REDIS_PASSWORD"]
    return redis.Redis("127.0.0.1", port, password=password, socket_timeout=None)


def lead(stage: hs.Stage, bursts: Mapping[str, Callable[[int], int]], rounds: int) -> None:
    """Starts each contender's burst in turn with a step of `go`, and records its time for each
    item. A burst is given its round, and returns how many items it has had."""
    seconds: dict[str, list[float]] = {name: [] for name in bursts}
    for step, (number, name) in enumerate(product(range(rounds), bursts)):
        start = time.perf_counter()
        stage.put("go", 0, step)
        items = bursts[name](number)
        seconds[name].append((time.perf_counter() - start) / items)
    Path(os.environ["RESULT"]).write_text(json.dumps(seconds))
