"""The rows of the exchange benchmark in which 8 writers feed 4 readers, each on its own core."""

import os
import sys
from collections.abc import Sequence

from benchmarks import harness
from benchmarks.exchange import cli, report
from benchmarks.exchange.cases import GROUPS


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    if not quick and not report.has_cores(GROUPS["crossing"][0], len(os.sched_getaffinity(0))):
        print("The crossing slabs are left out: they need a core for each of 12 ranks.")
        sys.exit(harness.LEFT_OUT)
    cli.main(["crossing", *argv])


if __name__ == "__main__":
    main(sys.argv[1:])
