"""A member, or the trainer. Every sample ends up in an array of the trainer's own."""

# pathlib would slow the files down.
# ruff: noqa: PTH104, PTH108, PTH208

import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice, product
from pathlib import Path

import numpy as np

import hetstage as hs
from benchmarks.training import bursts

MEMBERS, SIZE_BYTES, COUNT, ROUNDS = map(int, sys.argv[1:])
FOLDER = Path(os.environ["FOLDER"])
database = bursts.connect_to_redis()


def send(stage: hs.Stage, member: int) -> None:
    def as_file(sample: np.ndarray, step: int) -> None:
        np.save(partial_path := f"{FOLDER}/.{member}.npy", sample)
        os.rename(partial_path, f"{FOLDER}/{member}-{step}.npy")

    senders = [
        partial(stage.put, f"u{member}"),
        as_file,
        lambda sample, step: database.rpush("samples", sample.data.cast("B")),
    ]
    sample = np.full(SIZE_BYTES // 4, member, "f4")
    for burst in stage.steps("go"):
        number, contender = divmod(burst, len(senders))
        for step in range(number * COUNT, (number + 1) * COUNT):
            sample[-1] = step
            senders[contender](sample, step)


def staged(stage: hs.Stage) -> Iterator[np.ndarray]:
    for batch in stage.arrivals("u*", batch=MEMBERS, with_data=True):
        for _, _, sample in batch:
            yield sample


def from_files() -> Iterator[np.ndarray]:
    while True:
        if not (names := [name for name in os.listdir(FOLDER) if name[0] != "."]):
            time.sleep(1e-4)
        for name in names:
            sample = np.load(path := f"{FOLDER}/{name}")
            os.unlink(path)
            yield sample


def from_redis() -> Iterator[np.ndarray]:
    most = MEMBERS if SIZE_BYTES < 1 << 20 else 1  # Large replies are slower than several small.
    while True:
        for data in database.blmpop(0, 1, "samples", direction="LEFT", count=most)[1]:
            yield np.frombuffer(data, "f4")


def receive(samples: Iterator[np.ndarray], number: int) -> int:
    found = {(s.item(0), s.item(-1), s.nbytes) for s in islice(samples, MEMBERS * COUNT)}
    steps = range(number * COUNT, (number + 1) * COUNT)
    if found != set(product(range(MEMBERS), steps, [SIZE_BYTES])):
        raise ValueError(f"round {number} has had the wrong samples")
    return len(found)


with hs.connect() as stage:
    if os.environ["HETSTAGE_TASK"] == "python":
        sources = {"hetstage": staged(stage), "files": from_files(), "redis": from_redis()}
        bursts.lead(stage, {name: partial(receive, s) for name, s in sources.items()}, ROUNDS)
    else:
        send(stage, int(os.environ["HETSTAGE_COPY"]))
