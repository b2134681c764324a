"""The ranks of the benchmark. Usage: worker.py TEXT DIGEST ROUNDS FOLDER"""

import dataclasses
import hashlib
import io
import json
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.mapreduce.peers import two_sided
from hetstage import mapreduce
from hetstage.mapreduce._functions import counting_words
from hetstage.mapreduce._job import WHITE_SPACE, Settings, execute


def main(path: str, expected: str, rounds: str, folder: str) -> None:
    comm, checkpoint = mapreduce.world(), Path(folder, "checkpoint")
    text, even = mapreduce.Text(path, WHITE_SPACE), counting_words()
    first_share_bytes = Path(path).stat().st_size // comm.size

    def map_unevenly(collector: Any, piece: Any) -> None:
        """The cost goes with the data, whichever rank maps it."""
        start = time.thread_time()
        even.map(collector, piece)
        if piece.start.offset < first_share_bytes:
            end = start + 4 * (time.thread_time() - start)
            while time.thread_time() < end:
                pass

    uneven = dataclasses.replace(even, map=map_unevenly)

    def trial(job: Callable[[], mapreduce.Result | None]) -> Callable[[], float]:
        def seconds() -> float:
            comm.Barrier()
            start = time.perf_counter()
            result = job()
            elapsed = time.perf_counter() - start
            if result is not None:
                result.write(lines := io.BytesIO())
                assert hashlib.sha256(lines.getvalue()).hexdigest() == expected
                shutil.rmtree(checkpoint, ignore_errors=True)
            return elapsed

        return seconds

    balanced = {
        "One-sided": trial(lambda: mapreduce.wordcount(path)),
        "One-sided, with checkpoints": trial(
            lambda: mapreduce.wordcount(path, checkpoint=checkpoint)
        ),
        "Two-sided": trial(lambda: two_sided(comm, text, even)),
    }
    unbalanced = {
        "One-sided, one share 4 times as costly": trial(lambda: execute(text, uneven, Settings())),
        "Two-sided, one share 4 times as costly": trial(lambda: two_sided(comm, text, uneven)),
    }
    medians = harness.interleaved_medians(balanced, int(rounds))
    medians |= harness.interleaved_medians(unbalanced, (int(rounds) + 1) // 2, warmup=0)
    if comm.rank == 0:
        print(json.dumps(medians))


if __name__ == "__main__":
    main(*sys.argv[1:])
