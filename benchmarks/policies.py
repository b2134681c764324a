"""What each reorganization policy saves a reader that wants the other layout, and what it costs."""

import functools
import math
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

import hetstage as hs
from benchmarks import harness
from benchmarks.harness import at_most, duration

Shape = tuple[int, ...]

POLICIES = ("rad", "rasar", "rasia", "sahr")
COLUMNS = ("`put`", "`view`", "`view` + sum", "`get(out=)`")
UNTIMED_STEPS = 2


@contextmanager
def connected(policy: str) -> Iterator[tuple[hs.Stage, hs.Stage]]:
    """A writer and a reader, of a new service."""
    with (
        hs.serve(policy=policy) as service,
        hs.connect(service.address) as writer,
        hs.connect(service.address) as reader,
    ):
        yield writer, reader


def numbered(shape: Shape) -> np.ndarray:
    """Whole numbers, few enough that their sum is exact in any order."""
    return np.arange(float(math.prod(shape))).reshape(shape)


def require(is_right: object, policy: str, step: int) -> None:
    if not is_right:
        raise ValueError(f"{policy} delivered wrong data at step {step}")


def time_steps(
    policy: str, shape: Shape, steps: int, pause: float, copying: bool
) -> dict[str, list[float]]:
    """The seconds of each call, from the third step on. Readers come `pause` after the put."""
    array, out = numbered(shape), np.full(shape, np.nan, order="F")
    total = array.sum()
    times: dict[str, list[float]] = {"put": [], "read": [], "sum": []}
    with connected(policy) as (writer, reader):
        for step in range(steps):
            array.flat[0] = step
            times["put"].append(harness.timed(functools.partial(writer.put, "u", array, step))())
            time.sleep(pause)
            start = time.perf_counter()
            got = reader.get("u", step, out=out) if copying else reader.view("u", step, layout="F")
            times["read"].append(time.perf_counter() - start)
            require(got.sum() == total + step, policy, step)
            times["sum"].append(time.perf_counter() - start)
            if step == steps - 1:
                require(got.flags.f_contiguous and np.array_equal(got, array), policy, step)
            del got
            reader.delete("u", step)
    return {call: seconds[UNTIMED_STEPS:] for call, seconds in times.items()}


def replica_share(policy: str, shape: Shape, pause: float, copying: bool = False) -> float:
    """The most replica bytes, over the variable's, while a reader follows the central eighth."""
    array = numbered(shape)
    centre = tuple(slice(extent // 4, extent // 4 + extent // 2) for extent in shape)
    with connected(policy) as (writer, reader):
        for step in range(4):
            array += 1
            writer.put("u", array, step)
            time.sleep(pause)
            read = reader.get if copying else reader.view
            same = np.array_equal(read("u", step, box=centre, layout="F"), array[centre])
            require(same, policy, step)
            reader.delete("u", step)
        return reader.stats()["peak_replica_bytes"] / array.nbytes


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    shape, steps, pause, rounds = (
        ((64, 128, 64), 3, 0.02, 1) if quick else ((256, 512, 256), 6, 0.5, 3)
    )
    trials = {
        (policy, copying): functools.partial(time_steps, policy, shape, steps, pause, copying)
        for copying in (False, True)
        for policy in POLICIES
    }
    copy = harness.timed(harness.memcpy(8 * math.prod(shape)))
    results = harness.interleaved(trials | {"memcpy": copy}, rounds)
    replicas = {policy: replica_share(policy, shape, pause) for policy in POLICIES}
    replicas_for_gets = replica_share("sahr", shape, pause, copying=True)

    def median(policy: str, call: str, copying: bool = False) -> float:
        return statistics.median(s for times in results[policy, copying] for s in times[call])

    rows = []
    for policy in POLICIES:
        seconds = [median(policy, call) for call in ("put", "read", "sum")]
        seconds.append(median(policy, "read", copying=True))
        rows.append([f"`{policy}`", *map(duration, seconds), f"{replicas[policy]:.3f}"])
    rows.append([harness.MEMCPY, duration(statistics.median(results["memcpy"])), "", "", "", ""])
    print(f"{harness.hardware()}\n")
    harness.print_table(["policy", *COLUMNS, "replicas for the central eighth"], rows)

    view, put = (median("sahr", call) / median("rad", call) for call in ("read", "put"))
    harness.print_targets(
        [
            at_most("`view` under `sahr`: time over `rad`'s", 100 * view, 5, "%"),
            at_most("`put` under `sahr`: time over `rad`'s", put, 1.1),
            at_most(
                "central eighth under `sahr`: replicas over the variable", replicas["sahr"], 0.15
            ),
            at_most("`get` under `sahr`: replicas over the variable", replicas_for_gets, 0),
        ]
    )


if __name__ == "__main__":
    main(sys.argv[1:])
