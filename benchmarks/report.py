"""The time and size of `hetstage report`, on generated traces of a million events."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness

EVENTS = 1_000_000
RANKS = (4, 1000, 16_384)
BLOCK_BYTES = 1 << 20


def _calls(task: str, op: str, start: np.ndarray, **columns: object) -> pd.DataFrame:
    """From arrays by step and rank."""
    step, rank = np.indices(start.shape)
    columns |= {"step": step, "rank": rank, "start": start}
    flat = {key: np.ravel(value) if np.ndim(value) else value for key, value in columns.items()}
    return pd.DataFrame({"task": task, "op": op, **flat})


def generate(folder: Path, ranks: int, events: int) -> int:
    """Makes the folder of a run in which a slow reader holds a writer back in the middle third.

    Every time is random, so that the page compresses no better than a real one's. Returns the
    number of events, which is at least `events`.
    """
    random = np.random.default_rng(0)
    readers = max(ranks // 4, 1)
    writers = ranks - readers
    steps = -(-events // (writers + 2 * readers + 2))
    held = np.where(np.arange(steps) * 3 // steps == 1, random.uniform(0.1, 0.2, steps), 0.0)
    begins = (np.cumsum(held + 0.1) - held)[:, None]
    opens = begins + held[:, None]

    def boxes(count: int, rows: int) -> np.ndarray:
        return np.tile([f"[{r * rows}:{(r + 1) * rows}, 0:1024]" for r in range(count)], (steps, 1))

    put_at = begins - random.uniform(0, 0.02, (steps, writers))
    copy = random.uniform(0.005, 0.015, put_at.shape)
    put = {"bytes": BLOCK_BYTES, "layout": "C", "box": boxes(writers, 128), "copy": copy}
    get_at = np.broadcast_to(opens + 0.016, (steps, readers))
    wait = random.uniform(0, 0.04, get_at.shape) * (held == 0)[:, None]
    get = {"bytes": BLOCK_BYTES * writers // readers, "layout": "F", "detail": "reader"}
    get |= {"box": boxes(readers, 128 * writers // readers), "wait": 5e-5}
    used = writers * BLOCK_BYTES * np.where(held > 0, 5, 1)[:, None]
    rows = pd.concat(
        [
            _calls("sim", "put", put_at, wait=opens - put_at, **put),
            _calls("analysis", "steps", get_at - wait, wait=wait),
            _calls("analysis", "get", get_at, copy=random.uniform(0.01, 0.03, wait.shape), **get),
            _calls("sim", "hold", begins, wait=held, detail="analysis")[held > 0],
            _calls("", "memory", opens, bytes=used, detail="used"),
            _calls("", "memory", opens + 0.05, bytes=used - writers * BLOCK_BYTES, detail="used"),
        ]
    )
    texts = dict.fromkeys(("layout", "box", "detail"), "")
    rows = rows.fillna(texts).fillna(0).astype({"bytes": "int64"})
    rows = rows.assign(variable="u", convert=0, fetched=0, error="", server=0).sort_values("start")
    rows = rows.assign(count=1, steps=1, span=0)
    with (folder / "trace.csv").open("w") as file:
        file.write("# hetstage trace 2 epoch 0\n")
        rows.round(6).to_csv(file, index=False)

    seconds = float(opens.max()) + 0.1
    job = {"status": "done", "jobs": [{"start_seconds": 0.0, "end_seconds": seconds}]}
    reading = {"analysis": {"skipped": 0, "queue": 4, "every": 1}}
    summary = {
        **{"format_version": 1, "name": "generated", "params": {}, "status": "done"},
        **{"seconds": seconds, "cause": None, "stats": {}, "servers": [], "warnings": []},
        "tasks": {"sim": job | {"ranks": writers}, "analysis": job | {"ranks": readers}},
        "variables": {"u": {"writers": ["sim"], "readers": reading}},
    }
    (folder / "summary.json").write_text(json.dumps(summary))
    (folder / "workflow.resolved.yaml").write_text("staging: {policy: rad}\n")
    return len(rows)


def report(folder: Path) -> None:
    command = [sys.executable, "-m", "hetstage", "report", folder]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    if "'analysis' held 'sim' back" not in printed:
        raise ValueError(f"the report has missed what the trace shows:\n{printed}")


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    with tempfile.TemporaryDirectory(prefix="report-") as scratch:
        folders = {ranks: Path(scratch, str(ranks)) for ranks in (RANKS[:1] if quick else RANKS)}
        events = {}
        for ranks, folder in folders.items():
            folder.mkdir()
            events[ranks] = generate(folder, ranks, 1000 if quick else EVENTS)
        trials = {ranks: harness.timed(partial(report, f)) for ranks, f in folders.items()}
        seconds = harness.interleaved_medians(trials, 1 if quick else 3, warmup=0)
        sizes = {ranks: (f / "report.html").stat().st_size / 1e6 for ranks, f in folders.items()}
    targets = []
    for ranks in folders:
        what = f"{events[ranks]:,} events of {ranks:,} ranks"
        targets.append(harness.at_most(f"{what}: time", seconds[ranks], 10, " s"))
        targets.append(harness.at_most(f"{what}: size", sizes[ranks], 10, " MB"))
    print(f"{harness.hardware()}; pandas {pd.__version__}\n")
    harness.print_targets(targets)


if __name__ == "__main__":
    main(sys.argv[1:])
