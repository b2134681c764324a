"""Runs benchmarks in turn, each in a process of its own, and can record their results."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benchmarks import harness, scoreboard

ROOT = Path(__file__).parents[1]
LIMIT_SECONDS = 1200
CLEAN_UP_SECONDS = 20


def run(command: Sequence[str], limit_seconds: float) -> tuple[int, str]:
    """The exit status and the output. Whatever is left of the command's processes is ended."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=output, start_new_session=True
        )
        try:
            process.wait(limit_seconds)
        except subprocess.TimeoutExpired:
            print(f"No result after {limit_seconds:g} s, so it is stopped.", file=sys.stderr)
        finally:
            for stop in signal.SIGINT, signal.SIGKILL:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, stop)
                    process.wait(CLEAN_UP_SECONDS)
        output.seek(0)
        return process.wait(), output.read()


def main(argv: Sequence[str] | None = None) -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument(
        "--record", action="store_true", help=f"write results to {scoreboard.PAGE} and the README"
    )
    parser.add_argument("--root", type=Path, default=ROOT, help="the folder that has those files")
    options = parser.parse_args(argv)
    known = scoreboard.benchmarks((options.root / scoreboard.PAGE).read_text())
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from: {', '.join(known)}.")
    if options.quick and options.record and options.root.samefile(ROOT):
        parser.error("--quick measures nothing worth recording. Name a copy with --root.")

    failed = []
    for name in options.names or known:
        print(f"## {name}\n", flush=True)
        start = time.monotonic()
        command = [sys.executable, "-m", f"benchmarks.{name}", *["--quick"] * options.quick]
        status, output = run(command, LIMIT_SECONDS)
        print(f"{output}It took {time.monotonic() - start:.0f} s.\n", flush=True)
        if status == 0 and options.record:
            scoreboard.record(options.root, name, output)
        elif status not in (0, harness.LEFT_OUT):
            failed.append(name)
    if failed:
        sys.exit(f"These failed, and nothing of theirs is recorded: {', '.join(failed)}.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ends the benchmark under way too.
    main()
