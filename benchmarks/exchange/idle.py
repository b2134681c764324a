"""What a waiting client and an idle server cost."""

import time

import numpy as np

import hetstage as hs
from benchmarks.harness import cpu_seconds


def core_shares(seconds: float) -> dict[str, float]:
    """The share of a core that each uses while a get waits, after some traffic."""
    array = np.arange(2.0**20).reshape(1024, 1024)
    with hs.serve() as service, hs.connect(service.address) as stage:
        for step in range(3):
            stage.put("u", array, step)
            np.testing.assert_array_equal(stage.get("u", step, layout="F"), array)
        client, server = time.process_time(), cpu_seconds(service.pid)
        try:
            stage.get("u", 3, timeout=seconds)
        except hs.StageTimeout:
            return {
                "a waiting client": (time.process_time() - client) / seconds,
                "an idle server": (cpu_seconds(service.pid) - server) / seconds,
            }
    raise ValueError("a step arrived that was never put")
